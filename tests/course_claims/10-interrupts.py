ASLEEP_BESIDE_A_FRAME = r"^1\. frames waiting: 0\n2\. [^\n]*\n3\. woken: False with frames waiting: 1\n$"

SHOWN = {
    "connect": r"^<lab on the (embedded|vfio) platform",
    "idle": r"^poll +\d+ rounds.*interrupt +\d rounds",
    "by-hand": r"^nothing sent: +woken: False\none frame: +woken: True\n"
    r"not acknowledged: +woken: True\nafter acknowledge: +woken: False\n$",
    "many": r"^woken: True with used.idx at 5\n(woken: False with used.idx at 5\n){2}$",
    "lost": ASLEEP_BESIDE_A_FRAME,
    "cure": r"are enabled +found by the check\nbefore the second check +found by the check\n"
    r"after the second check +woken: True\n$",
    "acknowledge": ASLEEP_BESIDE_A_FRAME,
    "event-index": "".join(
        rf"the card fills index {index}, and used.idx is {index + 1}. woken: {index in (0, 3)}\n"
        for index in range(6)
    ),
    "await": r"^a frame is ready: True\n1 frame",
}
