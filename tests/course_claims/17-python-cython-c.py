SHOWN = {
    "python": r"^[1-9]\d* ns per packet",
    "cprofile": r"^( *\d+% +[\d.]+ calls per packet [^\n]+\n){6}$",
    "batch": r"^with_packets +[1-9][^\n]*\nwith_numpy +[1-9][^\n]*\n$",
    "ladder": r"Python .*compiled driver .*Batch and NumPy .*Cython .*100\.0% of C.*Published.*Axes",
    "profile": r"receive( +[\d.]+){2} +43\.8\n.*buffers( +[\d.]+){2} +29\.7\n.*Axes",
    "tail": r"generation 0: +[1-9].*no collector +Cython +C .*median( +[\d.,]+){5} +3\.8\n.*maximum.*Axes",
}
