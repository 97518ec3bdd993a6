SHOWN = {
    "idle": r"poll +\d+ rounds.*interrupt +\d rounds",
    "by-hand": r"nothing sent: slept.*one frame: +woken",
    "many": r"\['woken', '[^']*', 'slept[^']*'\] with used.idx at 5",
    "lost": r"waiting: 0.*slept until the timeout with frames waiting: 1",
    "cure": r"are on +found by the look.*look +found by the look.*after the second look +woken",
    "await": r"ready: True\n1 frame",
}
