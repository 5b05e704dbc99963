// Scratch memory for the kernels.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "index.hpp"

namespace pcanet {

inline constexpr std::align_val_t kBufferAlignment{64};

struct AlignedDeleter {
  void operator()(void* memory) const { ::operator delete(memory, kBufferAlignment); }
};

// A cache-line aligned array whose capacity only grows. Kernels load and store whole vectors, so
// kSlackBytes of padding follow the requested size.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) { AllocateZeroed(size); }

  // Returns storage for `size` values. If the capacity grows, the old values are discarded.
  T* AllocateUninitialized(Index size) {
    if (size > capacity_) {
      if (size > kMaxSize) throw std::bad_alloc();
      values_.reset(::operator new(size * sizeof(T) + kSlackBytes, kBufferAlignment));
      capacity_ = size;
    }
    return data();
  }

  // Like AllocateUninitialized, but newly allocated memory is set to 0, so that unused lanes never
  // hold denormal bit patterns, which are slow.
  T* ReserveZeroed(Index size) { return size > capacity_ ? AllocateZeroed(size) : data(); }

  // Returns storage for `size` values, all set to 0, as is the padding.
  T* AllocateZeroed(Index size) {
    std::memset(static_cast<void*>(AllocateUninitialized(size)), 0, size * sizeof(T) + kSlackBytes);
    return data();
  }

  T* data() const { return static_cast<T*>(values_.get()); }
  T& operator[](Index i) const { return data()[i]; }

 private:
  static constexpr size_t kSlackBytes = 256;
  static constexpr Index kMaxSize = PTRDIFF_MAX / 2 / sizeof(T);
  std::unique_ptr<void, AlignedDeleter> values_;
  Index capacity_ = -1;
};

}  // namespace pcanet
