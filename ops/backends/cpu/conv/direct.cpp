// Windows computed tap by tap: convolution of any stride, dilation and grouping, transposed
// convolution, and pooling. A block's input is copied with its padding into the cache; Python
// (direct.py) describes what to do there as passes over tables of offsets. For integer products
// the copy is rounded to pairs, with a unit for each pixel if windows are one pixel wide, and
// otherwise one for the block.
#include <algorithm>

#include "conv/output.h"
#include "conv/rounding.h"
#include "conv/window_tiles.h"
#include "core/memory.h"

namespace voxwarp {
namespace {

constexpr i64 kNearBytes = 4 << 20;  // An input this small is still in a cache.

// A pass computes `width` neighbouring sums from `taps` inputs, at every position of a block. A
// long sum is split over several passes, of which all but the first accumulate.
struct Pass {
  explicit Pass(const Arguments& a)
      : output_offset(a.integer("output_offset")),
        width(a.integer("width")),
        first_tap(a.integer("first_tap")),
        taps(a.integer("taps")),
        weight_offset(a.integer("weight_offset")),
        accumulate(a.integer("accumulate")),
        is_last(a.integer("is_last")) {}

  i64 output_offset, width, first_tap, taps, weight_offset;
  bool accumulate, is_last;
};

class Direct : public Kernel {
 public:
  explicit Direct(const Arguments& a)
      : sources_(a),
        blocks_(a, a.triple("positions")),
        output_(a.child("output"), blocks_),
        input_step_(a.triple("input_step")),
        output_step_(a.triple("output_step")),
        span_(a.triple("span")),
        pad_(a.triple("pad")),
        pitch_(a.integer("pitch")),
        dense_(a.text("mode") == "dense"),
        maximum_(a.text("mode") == "maximum"),
        sliding_width_(a.integer("sliding_width")),
        weights_(a.borrowed_reals("weights")),
        products_(static_cast<Products>(a.integer("products"))) {
    if (products_ != Products::kFloats) {
      rounder_.emplace(sources_.channels(),
                       a.has("balance") ? a.reals("balance") : std::vector<float>{},
                       a.real("input_length"));
    }
    for (i64 tap : a.integers("taps")) taps_.push_back(tap);
    for (const Arguments& each : a.children("slices")) {
      Slice& slice = slices_.emplace_back();
      slice.first = each.integer("first"), slice.channels = each.integer("channels");
      for (const Arguments& pass : each.children("passes")) slice.passes.emplace_back(pass);
      widest_ = std::max(widest_, output_.columns(slice.channels));
    }
    for (int axis = 0; axis < 3; ++axis) {
      staged_[axis] = (blocks_.block[axis] - 1) * input_step_[axis] + span_[axis];
      summed_[axis] = blocks_.block[axis] * output_step_[axis];
    }
    // The tables hold offsets within a block as int.
    const auto fits = [&](const Triple& size, i64 slices, i64 channels) {
      return slices * size[1] * size[2] * channels < (1 << 30);
    };
    in_place_ = a.integer("may_read_in_place") && sources_.is_plain() &&
                fits(sources_.first().size(), staged_[0], pitch_);
    writes_tensor_ = volume(output_step_) == 1 && output_.has_short_ending() &&
                     fits(output_.size(), summed_[0], 1);
    is_far_ = volume(sources_.first().size()) * sources_.channels() * 4 > kNearBytes;
    whole_table_.resize(2 * volume(blocks_.block));
    tabulate(blocks_.block, whole_table_.data());
  }

  void run() override {
    sources_.prepare(), output_.prepare([&] { return sources_.bound(); });
    blocks_.run(slices_.size(),
                [&](i64 block, i64 first, i64 last) { run_block(block, first, last); });
    output_.finish();
  }

 private:
  struct Slice {
    i64 first, channels;
    std::vector<Pass> passes;
  };

  // Calls visit(row, its pixel in the staged block) for each row of input that the box reads.
  template <class Visit>
  void each_row(const Blocks::Box& box, Visit visit) const {
    Triple origin, size;
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = box.origin[axis] * input_step_[axis] - pad_[axis];
      size[axis] = (box.size[axis] - 1) * input_step_[axis] + span_[axis];
    }
    for (i64 z = 0; z < size[0]; ++z) {
      for (i64 y = 0; y < size[1]; ++y) {
        if (z % input_step_[0] >= span_[0] || y % input_step_[1] >= span_[1]) continue;
        visit(Row{box.n, origin[0] + z, origin[1] + y, origin[2], size[2]},
              (z * staged_[1] + y) * staged_[2]);
      }
    }
  }

  void stage(const Blocks::Box& box, float* input) const {
    each_row(box, [&](const Row& row, i64 pixel) {
      sources_.read(row, input + pixel * pitch_, pitch_, maximum_ ? -__builtin_inff() : 0);
    });
  }

  // Stages a box as pairs, and finds the units of its positions. `floats` is for the whole box.
  void stage_pairs(const Blocks::Box& box, float* floats, float* pairs, float* units) const {
    const i64 channels = sources_.channels();
    if (volume(span_) * volume(input_step_) == 1) {
      return each_row(box, [&](const Row& row, i64 pixel) {
        sources_.read(row, floats, channels);
        rounder_->measure(floats, row.count, units);
        rounder_->round(floats, row.count, units, pairs + pixel * pitch_, pitch_);
        to_units(units, row.count), units += row.count;
      });
    }
    float least = __builtin_inff();
    each_row(box, [&](const Row& row, i64 pixel) {
      sources_.read(row, floats + pixel * channels, channels);
      rounder_->measure(floats + pixel * channels, row.count, units);
      for (i64 i = 0; i < row.count; ++i) {
        if (units[i] < least || units[i] != units[i]) least = units[i];
      }
    });
    std::fill_n(units, staged_[2], least);
    each_row(box, [&](const Row& row, i64 pixel) {
      rounder_->round(floats + pixel * channels, row.count, units, pairs + pixel * pitch_, pitch_);
    });
    std::fill_n(units, volume(box.size), 1 / least);
  }

  // Lists where the input of each position of a block begins, and then each one's first output.
  int* tabulate(const Triple& size, int* table) const {
    const Triple& in = in_place_ ? sources_.first().size() : staged_;
    const Triple& out = writes_tensor_ ? output_.size() : summed_;
    int *input_at = table, *output_at = table + volume(size);
    for (i64 z = 0; z < size[0]; ++z) {
      for (i64 y = 0; y < size[1]; ++y) {
        const int from = (z * input_step_[0] * in[1] + y * input_step_[1]) * in[2];
        const int to = (z * output_step_[0] * out[1] + y * output_step_[1]) * out[2];
        const int width = size[2], from_step = input_step_[2], to_step = output_step_[2];
        for (int x = 0, pitch = pitch_; x < width; ++x) {
          *input_at++ = (from + x * from_step) * pitch, *output_at++ = to + x * to_step;
        }
      }
    }
    return table;
  }

  void run_passes(const Slice& slice, const Blocks::Box& box, Work w) const {
    const Row corner{box.n, box.origin[0], box.origin[1], box.origin[2], 1};
    float* const output = writes_tensor_ ? output_.place(corner) + slice.first : w.output;
    for (const Pass& pass : slice.passes) {
      w.taps = taps_.data() + pass.first_tap, w.tap_count = pass.taps;
      w.weights = weights_ + pass.weight_offset;
      w.output = output + pass.output_offset, w.width = pass.width, w.accumulate = pass.accumulate;
      ShortEnding ending;
      w.ending = writes_tensor_ && pass.is_last ? &ending : nullptr;
      if (w.ending) ending = output_.short_ending(corner, slice.first + pass.output_offset);
      dense_     ? dense_pass(w, volume(box.size), products_)
      : maximum_ ? maximum_pass(w, volume(box.size))
                 : channelwise_pass(w, volume(box.size), box.size[2], sliding_width_);
    }
  }

  void write(const Slice& slice, const Blocks::Box& box, float* sums,
             Output::Writer& writer) const {
    for (i64 z = 0; z < box.size[0] * output_step_[0]; ++z) {
      for (i64 y = 0; y < box.size[1] * output_step_[1]; ++y) {
        const Row row{box.n, box.origin[0] * output_step_[0] + z,
                      box.origin[1] * output_step_[1] + y, box.origin[2] * output_step_[2],
                      box.size[2] * output_step_[2]};
        writer.write(row, slice.first, slice.channels,
                     sums + (z * summed_[1] + y) * summed_[2] * output_.columns(slice.channels));
      }
    }
  }

  void run_block(i64 block, i64 first_slice, i64 last_slice) {
    const Blocks::Box box = blocks_.box(block);
    const auto [staging, floats, units, sums, own_table, writer_scratch] =
        scratch(volume(staged_) * pitch_, rounder_ ? volume(staged_) * sources_.channels() : 0,
                volume(box.size) + staged_[2], volume(summed_) * widest_, 2 * volume(box.size),
                output_.scratch_size(summed_[2]));
    Lookahead lookahead;
    if (is_far_ && last_slice == i64(slices_.size()) && block + 1 < blocks_.total) {
      each_row(blocks_.box(block + 1),
               [&](const Row& row, i64) { sources_.look_ahead(row, lookahead); });
      i64 passes = 0;
      for (i64 s = first_slice; s < last_slice; ++s) passes += slices_[s].passes.size();
      lookahead.pace_bursts(passes * volume(box.size));
    }
    Work work{};
    work.lookahead = &lookahead, work.units = units;
    if (in_place_) {
      work.input = sources_.first().place({box.n, box.origin[0] * input_step_[0],
                                           box.origin[1] * input_step_[1],
                                           box.origin[2] * input_step_[2], 1});
    } else {
      rounder_ ? stage_pairs(box, floats, staging, units) : stage(box, staging);
      work.input = staging;
    }
    const bool whole = box.size == blocks_.block;
    work.input_at =
        whole ? whole_table_.data() : tabulate(box.size, reinterpret_cast<int*>(own_table));
    work.output_at = work.input_at + volume(box.size), work.output = sums;

    const Slice& last = slices_[last_slice - 1];
    Output::Writer writer(output_, block, slices_[first_slice].first, last.first + last.channels,
                          writer_scratch);
    for (i64 s = first_slice; s < last_slice; ++s) {
      work.columns = writes_tensor_ ? output_.channels() : output_.columns(slices_[s].channels);
      run_passes(slices_[s], box, work);
      if (!writes_tensor_) write(slices_[s], box, sums, writer);
    }
  }

  Sources sources_;
  Blocks blocks_;
  Output output_;
  // Position p reads `span` pixels from p * input_step - pad and writes `output_step` pixels.
  Triple input_step_, output_step_, span_, pad_;
  Triple staged_, summed_;  // A block's input and output, in pixels.
  i64 pitch_, widest_ = 0;
  bool dense_, maximum_;
  bool is_far_;  // Whether the input is fetched ahead.
  int sliding_width_;
  bool in_place_, writes_tensor_;  // Whether the copy into the cache, and the one out, are spared.
  const float* weights_;
  Products products_;
  std::optional<Rounder> rounder_;
  std::vector<int> taps_, whole_table_;
  std::vector<Slice> slices_;
};

const bool registered = register_kernel<Direct>("direct");

}  // namespace
}  // namespace voxwarp
