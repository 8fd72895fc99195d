// Writes sources out as they are read, for a concatenation, a sum, a norm or an activation that no
// convolution could take in. Without a tensor to write, it only sums their moments.
#include "conv/output.h"
#include "core/memory.h"
#include "core/pool.h"

namespace voxwarp {
namespace {

class Combine : public Kernel {
 public:
  explicit Combine(const Arguments& a)
      : sources_(a),
        blocks_(a, a.child("output").triple("size")),
        output_(a.child("output"), blocks_) {}

  void run() override {
    sources_.prepare(), output_.prepare([&] { return sources_.bound(); });
    parallel_for(blocks_.total, [&](i64 block) {
      const auto [n, origin, size, lattice] = blocks_.box(block);
      const auto [values, writer_scratch] =
          scratch(size[2] * sources_.channels(), output_.scratch_size(size[2]));
      Output::Writer writer(output_, block, 0, output_.channels(), writer_scratch);
      for (i64 z = origin[0]; z < origin[0] + size[0]; ++z) {
        for (i64 y = origin[1]; y < origin[1] + size[1]; ++y) {
          const Row row{n, z, y, origin[2], size[2]};
          sources_.read(row, values, sources_.channels());
          writer.write(row, 0, output_.channels(), values);
        }
      }
    });
    output_.finish();
  }

 private:
  Sources sources_;
  Blocks blocks_;
  Output output_;
};

const bool registered = register_kernel<Combine>("combine");

}  // namespace
}  // namespace voxwarp
