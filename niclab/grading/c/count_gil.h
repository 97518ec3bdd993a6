/* Goes before the C that Cython makes of an answer, and counts how often that takes and drops the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

long niclab_gil_taken, niclab_gil_dropped;

/* `with nogil` */
#define PyEval_SaveThread() (niclab_gil_dropped++, PyEval_SaveThread())
#define PyEval_RestoreThread(state) (niclab_gil_taken++, PyEval_RestoreThread(state))

/* `with gil` */
#define PyGILState_Ensure() (niclab_gil_taken++, PyGILState_Ensure())
#define PyGILState_Release(state) (niclab_gil_dropped++, PyGILState_Release(state))
