// Reads files, and packs them one after the other.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "kernels/jpeg/host.h"

namespace jaxops::jpeg {
namespace {

// One buffer serves all files, so it stays in the cache.
class Reader {
 public:
  // Empty on any failure. Pillow then meets the same one, and names it.
  std::string_view read(const char* path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return {};
    struct stat status;
    size_t size = 0, done = 0;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size <= 4 * int64_t{kMaxStreamWords}) {
      size = status.st_size;
    }
    if (size > room_) buffer_.reset(new char[room_ = std::max(size, 2 * room_)]);
    for (ssize_t got; done < size && (got = ::read(file, buffer_.get() + done, size - done)) > 0;)
      done += got;
    close(file);
    return {buffer_.get(), done == size ? size : 0};
  }

 private:
  std::unique_ptr<char[]> buffer_;
  size_t room_ = 0;
};

}  // namespace

int64_t pack_files(const std::vector<Source>& sources, const PackOptions& options, uint32_t* words,
                   int64_t capacity, Header* headers) {
  Reader reader;
  int64_t needed = 0;
  for (const auto& [kind, text] : sources) {
    const std::string_view file = kind == Source::kPath ? reader.read(text.data()) : text;
    const int64_t begin = std::min(needed, capacity);
    Header& header = *headers++;
    if (pack_file(file, options, words + begin, capacity - begin, header)) {
      header.begin = begin, needed += header.words;
    } else {
      header = {};
    }
  }
  return needed;
}

}  // namespace jaxops::jpeg
