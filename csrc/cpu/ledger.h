// A student's records, one for each id that they have met, in the order of the ids.
//
// A ledger is a Python `bytes`. It never changes once returned, so states share it freely.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace ktfast {

class Ledger {
 public:
  using Key = int32_t;  // each record begins with its own

  // Each record is `width` bytes.
  Ledger(pybind11::bytes records, size_t width)
      : bytes(std::move(records)),
        data_(PyBytes_AS_STRING(bytes.ptr())),
        width_(width),
        count_(PyBytes_GET_SIZE(bytes.ptr()) / width) {
    if (count_ * width != size_t(PyBytes_GET_SIZE(bytes.ptr())))
      throw pybind11::value_error("not a state of this model");
  }

  // Null if there is none. Only a ledger from `opened` may be written to.
  template <class Record>
  Record* find(Key key) const {
    const size_t at = place(key);
    return holds(at, key) ? reinterpret_cast<Record*>(data_ + at * width_) : nullptr;
  }

  // A copy in which each of `keys` has a record; new ones are as `blank`.
  Ledger opened(std::vector<Key> keys, const void* blank) const {
    std::sort(keys.begin(), keys.end());
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    keys.erase(std::remove_if(keys.begin(), keys.end(), [&](Key key) { return find<char>(key); }),
               keys.end());
    Ledger copy(pybind11::bytes(nullptr, (count_ + keys.size()) * width_), width_);
    char* out = copy.data_;
    size_t taken = 0;
    for (const Key key : keys) {
      const size_t at = place(key);
      out = std::copy(data_ + taken * width_, data_ + at * width_, out);
      std::memcpy(out, blank, width_);
      std::memcpy(out, &key, sizeof key);
      out += width_, taken = at;
    }
    std::copy(data_ + taken * width_, data_ + count_ * width_, out);
    for (size_t at = 1; at < copy.count_; ++at)
      if (copy.key_at(at - 1) >= copy.key_at(at)) throw pybind11::value_error("a damaged state");
    return copy;
  }

  pybind11::bytes bytes;

 private:
  Key key_at(size_t at) const {
    Key key;
    std::memcpy(&key, data_ + at * width_, sizeof key);
    return key;
  }

  bool holds(size_t at, Key key) const { return at < count_ && key_at(at) == key; }

  // How many records have a smaller key.
  size_t place(Key key) const {
    size_t low = 0, high = count_;
    while (low < high) {
      const size_t middle = (low + high) / 2;
      if (key_at(middle) < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  char* data_;
  size_t width_, count_;
};

}  // namespace ktfast
