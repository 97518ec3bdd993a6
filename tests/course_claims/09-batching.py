SHOWN = {
    "count": r"\n +1 +48 +16 +32 +\d+\n +4 +48 +4 +8 +[0-4]\n +16 +48 +1 +2 +[01]\n$",
    "measure": r"^batch   1: +\d.*batch 128: +\d.*A call costs about .*sent \d+ thousand",
    "full": r"^tx_batch took 8, [^\n]*in use: 12\n[^\n]*in use: 4\n[^\n]*in use: 0\n$",
    "forward": r"\[32, 32, 32, 4, 0\]\narrived: 100\n$",
    "traffic": r"generator a0",
}
