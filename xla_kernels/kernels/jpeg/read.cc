// Reads files, and packs them, in several threads.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>

#include "kernels/jpeg/host.h"

namespace jaxops::jpeg {
namespace {

// One buffer serves all of a thread's files, so it stays in the cache.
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
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> needed = 0;
  const auto pack_until_done = [&] {
    Reader reader;
    std::vector<uint32_t> record;
    for (size_t i; (i = next++) < sources.size();) {
      const auto& [kind, text] = sources[i];
      Header& header = headers[i];
      if (!pack_file(kind == Source::kPath ? reader.read(text.data()) : text, options, record,
                     header)) {
        header = {};
      } else if (const int64_t begin = needed.fetch_add(header.words);
                 begin + header.words <= capacity) {
        header.begin = begin;
        std::copy_n(record.data(), header.words, words + begin);
      }
    }
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < options.threads; ++i)
    helpers.push_back(std::async(std::launch::async, pack_until_done));
  pack_until_done();
  for (auto& helper : helpers) helper.get();
  return needed;
}

}  // namespace jaxops::jpeg
