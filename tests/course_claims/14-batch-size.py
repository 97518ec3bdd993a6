SHOWN = {
    "alone": r"Python +compiled driver +C\n  1 +\d([^\n]*\n  (2|4|8|16|32|64|128|256) +\d){8}.*1 Axes",
    "fit": r"^Python +a call +[1-9].*\ncompiled driver +a call +[1-9].*\nC +a call .*90 % at -?\d+\n$",
    "cards": r"rate \(Mpps\)\n[^\n]*(\n  \d+ +\d[^\n]*){6}\n\ndoorbells[^\n]*\n[^\n]*("
    r"\n  \d+ +[0-2][^\n]*){6}\n\n.*emulated by.*2 Axes",
}
