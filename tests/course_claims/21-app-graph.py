SHOWN = {
    "first": r"sorter\.input +32 +0 +0\n.*ones\.in +8 +0 +0\n.*others\.in +24 +0 +0\n",
    "faulty": r"faulty\.output is not linked.*'faulty' \(Faulty\) raised ZeroDivision.*in use: 0\n",
    "chain": r"Cython: each app adds .*Python, batch 1: each app adds [1-9].*Figure",
    "latency": r"Cython: each app adds .*Python: each app adds .*Figure",
    "size": r"passing: an app takes .*copying: an app takes [1-9].*Figure",
    "cards": r"median .*\(1,\d+ samples.*python\.output -> b0\.tx +1,\d+",
}
