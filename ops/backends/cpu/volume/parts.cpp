// Connected parts, cavities and label counts. They work on runs of voxels, not on single ones.
#include <mutex>
#include <numeric>
#include <vector>

#include "volume/arrays.h"

namespace voxwarp {
namespace {

// Returns the first index from `at` on whose voxel is not `value`.
template <class Label>
i64 skip_equal(const Label* row, i64 at, i64 width, Label value) {
  constexpr i64 kPerWord = 8 / sizeof(Label);
  const std::uint64_t all = ~std::uint64_t{0} / static_cast<Label>(-1) * value;
  for (std::uint64_t word; at + kPerWord <= width; at += kPerWord) {
    std::memcpy(&word, row + at, 8);
    if (word != all) break;
  }
  while (at < width && row[at] == value) ++at;
  return at;
}

// Finds the runs of zero, or of other, voxels along the last axis, and joins them into parts.
template <class Label>
class Parts {
 public:
  struct Run {
    std::int32_t begin, end;
  };

  Parts(const Dense<Label, 3>& labels, bool zeros, bool diagonal)
      : data_(labels.data()),
        height_(side(labels, 1)),
        width_(side(labels, 2)),
        first_(side(labels, 0) * height_ + 1) {
    for (i64 row = 0; row < rows(); ++row) {
      find_runs(data_ + row * width_, zeros);
      first_[row + 1] = runs_.size();
    }
    parent_.resize(runs_.size());
    std::iota(parent_.begin(), parent_.end(), 0);
    for (i64 row = 0; row < rows(); ++row) {
      const i64 y = row % height_;
      if (y > 0) join_rows(row, row - 1, diagonal);
      if (row < height_) continue;
      join_rows(row, row - height_, diagonal);
      if (diagonal && y > 0) join_rows(row, row - height_ - 1, true);
      if (diagonal && y + 1 < height_) join_rows(row, row - height_ + 1, true);
    }
  }

  i64 rows() const { return static_cast<i64>(first_.size()) - 1; }
  size_t run_count() const { return runs_.size(); }

  // Calls visit(row, run, part). A part is known by the number of its first run.
  template <class Visit>
  void for_each(Visit visit) {
    for (i64 row = 0; row < rows(); ++row) {
      for (size_t i = first_[row]; i < first_[row + 1]; ++i) visit(row, runs_[i], root(i));
    }
  }

  void fill(i64 row, Run run, Label value) {
    std::fill(data_ + row * width_ + run.begin, data_ + row * width_ + run.end, value);
  }

 private:
  void find_runs(const Label* row, bool zeros) {
    for (i64 at = 0; at < width_;) {
      const i64 begin = at;
      const bool zero = row[at] == 0;
      do {
        at = skip_equal(row, at, width_, row[at]);
      } while (!zero && at < width_ && row[at] != 0);
      if (zero == zeros) runs_.push_back({std::int32_t(begin), std::int32_t(at)});
    }
  }

  void join_rows(i64 a, i64 b, int reach) {
    for (size_t i = first_[a], j = first_[b]; i < first_[a + 1] && j < first_[b + 1];) {
      if (runs_[i].begin < runs_[j].end + reach && runs_[j].begin < runs_[i].end + reach) {
        const size_t p = root(i), q = root(j);
        parent_[std::max(p, q)] = std::min(p, q);
      }
      runs_[i].end < runs_[j].end ? ++i : ++j;
    }
  }

  size_t root(size_t i) {
    while (parent_[i] != i) i = parent_[i] = parent_[parent_[i]];
    return i;
  }

  Label* data_;
  i64 height_, width_;
  std::vector<size_t> first_, parent_;
  std::vector<Run> runs_;
};

template <class Label>
void keep_largest_part(Dense<Label, 3> labels, bool diagonal) {
  Parts<Label> parts(labels, false, diagonal);
  std::vector<i64> sizes(parts.run_count());
  parts.for_each([&](i64, auto run, size_t part) { sizes[part] += run.end - run.begin; });
  const size_t largest = std::max_element(sizes.begin(), sizes.end()) - sizes.begin();
  parts.for_each([&](i64 row, auto run, size_t part) {
    if (part != largest) parts.fill(row, run, 0);
  });
}

template <class Label>
void fill_holes(Dense<Label, 3> labels, Label value) {
  const i64 depth = side(labels, 0), height = side(labels, 1), width = side(labels, 2);
  Parts<Label> parts(labels, true, false);
  std::vector<bool> open(parts.run_count());
  parts.for_each([&](i64 row, auto run, size_t part) {
    const i64 z = row / height, y = row % height;
    if (!z || z == depth - 1 || !y || y == height - 1 || !run.begin || run.end == width) {
      open[part] = true;
    }
  });
  parts.for_each([&](i64 row, auto run, size_t part) {
    if (!open[part]) parts.fill(row, run, value);
  });
}

template <class Label>
void count_labels(Dense<const Label, 1> labels, Dense<i64, 1> counts) {
  std::mutex mutex;
  parallel_ranges(side(labels, 0), 1 << 21, [&](i64 at, i64 end) {
    std::vector<i64> own(counts.size());
    while (at < end) {
      const i64 next = skip_equal(labels.data(), at, end, labels.data()[at]);
      own[labels.data()[at]] += next - at;
      at = next;
    }
    const std::lock_guard lock(mutex);
    for (size_t label = 0; label < own.size(); ++label) counts.data()[label] += own[label];
  });
}

const bool bound = on_import([](nb::module_& m) {
  m.def("volume_keep_largest_part_uint8", keep_largest_part<std::uint8_t>, Unlocked());
  m.def("volume_keep_largest_part_uint16", keep_largest_part<std::uint16_t>, Unlocked());
  m.def("volume_fill_holes_uint8", fill_holes<std::uint8_t>, Unlocked());
  m.def("volume_fill_holes_uint16", fill_holes<std::uint16_t>, Unlocked());
  m.def("volume_count_labels_uint8", count_labels<std::uint8_t>, Unlocked());
  m.def("volume_count_labels_uint16", count_labels<std::uint16_t>, Unlocked());
});

}  // namespace
}  // namespace voxwarp
