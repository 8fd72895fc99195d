// Windows computed tap by tap: convolution of any stride, dilation and grouping, transposed
// convolution, and pooling. A block's input is copied with its padding into the cache; Python
// (direct.py) describes what to do there as passes over tables of offsets.
#include "conv/output.h"
#include "conv/register_tile.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

// One pointer for each row has to fit in the general registers.
constexpr int kRowLimit = 10;

// For every position of a block: `width` neighbouring sums, from `taps` inputs.
struct Pass {
  i64 output_offset, width, first_tap, taps, weight_offset, accumulate;
};

struct Work {
  const float* input;
  const int *input_at, *taps;
  int tap_count;
  const float* weights;
  float* output;
  const int* output_at;
  int columns, last_lanes;
  bool accumulate;
  const char* ahead;  // Weights of the next pass, fetched at the pace of `ahead_step` a tap.
  int ahead_step;
};

template <int Rows, int Vectors>
VOXWARP_INLINE void store_tile(const Work& w, RegisterTile<Rows, Vectors>& tile) {
  float* const output = w.output;
  const int columns = w.columns, last_lanes = w.last_lanes;
  const bool accumulate = w.accumulate;
  tile.each([&](int row, int v, Vec sum) __attribute__((always_inline)) {
    float* to = output + w.output_at[row] * columns + v * kLanes;
    if (accumulate) sum += load(to);
    v < Vectors - 1 ? store(to, sum) : store(to, sum, last_lanes);
  });
}

template <int Rows, int Vectors>
struct Dense {
  static void run(const Work& w) {
    RegisterTile<Rows, Vectors> tile;
    const float* rows[Rows];
    for (int row = 0; row < Rows; ++row) rows[row] = w.input + w.input_at[row];
    const float* weights = w.weights;
    const char* ahead = w.ahead;
    for (const int *tap = w.taps, *end = tap + w.tap_count; tap < end; ++tap) {
      const i64 offset = *tap;
      if (Rows < kRowLimit - 1) __builtin_prefetch(ahead, 0, 2), ahead += w.ahead_step;
      tile.add(weights, [&](int row) { return splat(rows[row][offset]); });
      weights += Vectors * kLanes;
    }
    store_tile(w, tile);
  }
};

// Each channel by itself: a weighted sum, or the maximum.
template <int Rows, bool Maximum>
void channelwise(const Work& w) {
  RegisterTile<Rows, 1> tile;
  const float* rows[Rows];
  for (int row = 0; row < Rows; ++row) rows[row] = w.input + w.input_at[row];
  if (Maximum) tile.each([](int, int, Vec& sum) { sum = splat(-__builtin_inff()); });
  for (int tap = 0; tap < w.tap_count; ++tap) {
    const i64 offset = w.taps[tap];
    if (Maximum) {
      tile.each([&](int row, int, Vec& sum) { sum = vmax(load(rows[row] + offset), sum); });
    } else {
      tile.add(w.weights + tap * kLanes, [&](int row) { return load(rows[row] + offset); });
    }
  }
  store_tile(w, tile);
}

class Direct : public Kernel {
 public:
  explicit Direct(const Arguments& a)
      : sources_(a),
        blocks_(a.child("output").integer("images"), a.triple("positions"), a.triple("block")),
        output_(a.child("output"), blocks_),
        input_step_(a.triple("input_step")),
        output_step_(a.triple("output_step")),
        span_(a.triple("span")),
        pad_(a.triple("pad")),
        pitch_(a.integer("pitch")),
        dense_(a.text("mode") == "dense"),
        maximum_(a.text("mode") == "maximum"),
        in_place_(a.integer("in_place")),
        weights_(a.borrowed_reals("weights")) {
    for (i64 tap : a.integers("taps")) taps_.push_back(tap);
    for (const Arguments& each : a.children("slices")) {
      Slice& slice = slices_.emplace_back();
      slice.first = each.integer("first"), slice.channels = each.integer("channels");
      const std::vector<i64> passes = each.integers("passes");
      slice.passes.resize(passes.size() * sizeof(i64) / sizeof(Pass));
      std::memcpy(slice.passes.data(), passes.data(), passes.size() * sizeof(i64));
      widest_ = std::max(widest_, output_.columns(slice.channels));
    }
    for (int axis = 0; axis < 3; ++axis) {
      staged_[axis] = (blocks_.block[axis] - 1) * input_step_[axis] + span_[axis];
      summed_[axis] = blocks_.block[axis] * output_step_[axis];
    }
    whole_table_.resize(2 * volume(blocks_.block));
    tabulate(blocks_.block, whole_table_.data());
  }

  void run() override {
    sources_.prepare(), output_.prepare();
    const i64 slices = slices_.size(), groups = slice_groups(blocks_.total, slices);
    parallel_for(blocks_.total * groups, [&](i64 task) {
      const i64 group = task % groups;
      run_block(task / groups, slices * group / groups, slices * (group + 1) / groups);
    });
    output_.finish();
  }

 private:
  struct Slice {
    i64 first, channels;
    std::vector<Pass> passes;
  };

  void stage(const Blocks::Box& box, float* input) const {
    Triple origin, size;
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = box.origin[axis] * input_step_[axis] - pad_[axis];
      size[axis] = (box.size[axis] - 1) * input_step_[axis] + span_[axis];
    }
    for (i64 z = 0; z < size[0]; ++z) {
      for (i64 y = 0; y < size[1]; ++y) {
        if (z % input_step_[0] >= span_[0] || y % input_step_[1] >= span_[1]) continue;
        sources_.read({box.n, origin[0] + z, origin[1] + y, origin[2], size[2]},
                      input + (z * staged_[1] + y) * staged_[2] * pitch_, pitch_,
                      maximum_ ? -__builtin_inff() : 0);
      }
    }
  }

  // For each position of a block: where its input begins, and after those, its first output pixel.
  int* tabulate(const Triple& size, int* table) const {
    int *input_at = table, *output_at = table + volume(size);
    for (i64 z = 0; z < size[0]; ++z) {
      for (i64 y = 0; y < size[1]; ++y) {
        const int from = (z * input_step_[0] * staged_[1] + y * input_step_[1]) * staged_[2];
        const int to = (z * output_step_[0] * summed_[1] + y * output_step_[1]) * summed_[2];
        const int width = size[2], from_step = input_step_[2], to_step = output_step_[2];
        for (int x = 0, pitch = pitch_; x < width; ++x) {
          *input_at++ = (from + x * from_step) * pitch, *output_at++ = to + x * to_step;
        }
      }
    }
    return table;
  }

  void run_pass(const Pass& pass, Work w, int positions) const {
    const int vectors = ceil_div(pass.width, kLanes);
    w.taps = taps_.data() + pass.first_tap, w.tap_count = pass.taps;
    w.weights = weights_ + pass.weight_offset;
    w.output += pass.output_offset, w.accumulate = pass.accumulate;
    w.last_lanes = pass.width - (vectors - 1) * kLanes;
    const auto advance = [&](int rows) { w.input_at += rows, w.output_at += rows; };
    if (!dense_) {
      for (; positions >= 8; positions -= 8, advance(8)) {
        maximum_ ? channelwise<8, true>(w) : channelwise<8, false>(w);
      }
      for (; positions > 0; --positions, advance(1)) {
        maximum_ ? channelwise<1, true>(w) : channelwise<1, false>(w);
      }
      return;
    }
    const RowGroups groups(positions, max_rows(vectors, kRowLimit));
    w.ahead = reinterpret_cast<const char*>(w.weights + pass.taps * vectors * kLanes);
    w.ahead_step = ceil_div(vectors * sizeof(Vec), groups.count);
    for (int group = 0; group < groups.count; advance(groups.size(group++))) {
      TileTable<Dense, kRowLimit>::table[vectors - 1][groups.size(group) - 1](w);
      w.ahead += w.ahead_step * pass.taps;
    }
  }

  void run_block(i64 block, i64 first_slice, i64 last_slice) {
    const Blocks::Box box = blocks_.box(block);
    const i64 positions = volume(box.size);
    const auto [staging, sums, own_table, writer_scratch] =
        scratch(volume(staged_) * pitch_, volume(summed_) * widest_, 2 * positions,
                output_.scratch_size(summed_[2]));
    const float* input = nullptr;
    if (in_place_)
      input = sources_.in_place({box.n, box.origin[0], box.origin[1], box.origin[2], 1});
    if (!input) stage(box, staging), input = staging;

    const int* table = whole_table_.data();
    if (box.size != blocks_.block) {
      table = tabulate(box.size, reinterpret_cast<int*>(own_table));
    }
    const int *input_at = table, *output_at = table + positions;

    const Slice& last = slices_[last_slice - 1];
    Output::Writer writer(output_, block, slices_[first_slice].first, last.first + last.channels,
                          writer_scratch);
    for (i64 s = first_slice; s < last_slice; ++s) {
      const Slice& slice = slices_[s];
      Work work{};
      work.input = input, work.input_at = input_at, work.output = sums, work.output_at = output_at;
      work.columns = output_.columns(slice.channels);
      for (const Pass& pass : slice.passes) run_pass(pass, work, positions);
      for (i64 z = 0; z < box.size[0] * output_step_[0]; ++z) {
        for (i64 y = 0; y < box.size[1] * output_step_[1]; ++y) {
          const Row row{box.n, box.origin[0] * output_step_[0] + z,
                        box.origin[1] * output_step_[1] + y, box.origin[2] * output_step_[2],
                        box.size[2] * output_step_[2]};
          writer.write(row, slice.first, slice.channels,
                       sums + (z * summed_[1] + y) * summed_[2] * work.columns);
        }
      }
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
  bool in_place_;  // A staged block would be a run of the input, pixel for pixel.
  const float* weights_;
  std::vector<int> taps_, whole_table_;
  std::vector<Slice> slices_;
};

const bool registered = register_kernel<Direct>("direct");

}  // namespace
}  // namespace voxwarp
