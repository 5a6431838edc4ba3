// The storages whose addresses host code has taken, and the way from that code into Python.
#pragma once

namespace diffharness {

// extensions.py mirrors this.
struct Seen { uint64_t begin, size, item, is_freed; };

// Each is held until the next launch, so that no other can take the address of one that the program
// has let go of. After that it is only watched.
struct Storages {
  using Held = c10::intrusive_ptr<c10::StorageImpl>;
  struct Entry { c10::weak_intrusive_ptr<c10::StorageImpl> watched; uint64_t item; };
  std::mutex lock;
  std::vector<Entry> entries;
  std::vector<Held> held;

  void add(c10::StorageImpl* storage, uint64_t item) {
    if (held.size() > 1024) let_go();  // code that launches nothing
    const std::lock_guard<std::mutex> guard(lock);
    if (holds(storage)) return;
    held.push_back(Held::reclaim_copy(storage));
    for (const Entry& entry : entries) {
      if (entry.watched._unsafe_get_target() == storage) return;
    }
    entries.push_back({c10::weak_intrusive_ptr<c10::StorageImpl>(held.back()), item});
  }

  std::vector<Seen> list() {
    const std::lock_guard<std::mutex> guard(lock);
    std::vector<Seen> seen;
    for (const Entry& entry : entries) {
      const c10::StorageImpl* storage = entry.watched._unsafe_get_target();
      if (const size_t owners = entry.watched.use_count()) {
        seen.push_back({uint64_t(storage->data()), storage->nbytes(), entry.item, owners == 1 && holds(storage)});
      }
    }
    return seen;
  }

  void let_go() {
    std::vector<Held> last;  // outlives the guard, since freeing a storage may run Python
    const std::lock_guard<std::mutex> guard(lock);
    last.swap(held);
    for (size_t each = entries.size(); each--;) {
      if (!entries[each].watched.expired()) continue;
      std::swap(entries[each], entries.back());
      entries.pop_back();
    }
  }

  bool holds(const c10::StorageImpl* storage) const {
    for (size_t each = held.size(); each--;) {
      if (held[each].get() == storage) return true;
    }
    return false;
  }
};

// One for all the extensions of a process.
inline Storages& storages() {
  if (!diffharness_host.state) diffharness_host.state = new Storages;
  return *static_cast<Storages*>(diffharness_host.state);
}

}  // namespace diffharness

inline c10::TensorImpl* diffharness_seen(c10::TensorImpl* tensor) {
  if (tensor->has_storage() && tensor->is_cpu()) {
    diffharness::storages().add(tensor->unsafe_storage().unsafeGetStorageImpl(), tensor->dtype().itemsize());
  }
  return tensor;
}

// One source of each extension emits the next two. The first is for the linker's wrappers of
// data_ptr<T>() and its kin, which are compiled into torch.
extern "C" inline void diffharness_seen_tensor(const at::TensorBase* tensor) {
  diffharness_seen(tensor->unsafeGetTensorImpl());
}

inline uint64_t diffharness_ask_python(const char* method, uint64_t a, uint64_t b, uint64_t c) {
  const std::vector<diffharness::Seen> seen = diffharness::storages().list();
  const pybind11::gil_scoped_acquire gil;
  PyObject* function = static_cast<PyObject*>(diffharness_host.answer);
  PyObject* result = PyObject_CallFunction(function, "sKKKKK", method, seen.data(), seen.size(), a, b, c);
  if (!result) throw pybind11::error_already_set();
  const uint64_t value = PyLong_AsUnsignedLongLong(result);
  Py_DECREF(result);
  if (!strcmp(method, "launch")) diffharness::storages().let_go();
  return value;
}
