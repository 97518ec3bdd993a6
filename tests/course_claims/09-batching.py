SHOWN = {
    "count": r"\n +1 +48 +16 +32 +\d+\n +4 +48 +4 +8 +[0-4]\n +16 +48 +1 +2 +[01]\n",
    "measure": r"batch   1: .*batch 128: ",
    "fit": r"a call costs about",
    "full": r"took 8; the pool is now 4 short.*it is 0 short",
    "forward": r"\[32, 32, 32, 4, 0\]\narrived: 100",
    "traffic": r"generator a0",
}
