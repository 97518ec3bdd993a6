SHOWN = {
    "first": r"1 breath\n.*sorter\.input +32 +0 +0\n.*ones\.in +8 +0 +0\n.*others\.in +24 +0 +0\n",
    "faulty": r"faulty\.output is not linked.*'faulty' \(Faulty\) raised ZeroDivision.*in use: 0\n",
    "chain": r"^Cython: each app adds .*Python, batch 1: each app adds [1-9].*2 Axes",
    "latency": r"^Cython: each app adds .*Python: each app adds .*1 Axes",
    "size": r"^passing: an app takes .*copying: an app takes [1-9].*3 Axes",
    "cards": r"max (?!(59|60)\.\d+ s)[^\n]*\(1,\d+ samples.*python\.output -> b0\.tx +1,\d+",
}
