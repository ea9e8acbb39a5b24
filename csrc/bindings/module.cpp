// An empty Python module. Importing it loads the library, whose operators then register themselves.
#include <Python.h>

#define KERNELS_JOIN_(a, b) a##b
#define KERNELS_JOIN(a, b) KERNELS_JOIN_(a, b)
#define KERNELS_QUOTE_(name) #name
#define KERNELS_QUOTE(name) KERNELS_QUOTE_(name)

PyMODINIT_FUNC KERNELS_JOIN(PyInit_, TORCH_EXTENSION_NAME)() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, KERNELS_QUOTE(TORCH_EXTENSION_NAME)};
  return PyModuleDef_Init(&module);
}
