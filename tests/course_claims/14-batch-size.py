SHOWN = {
    "alone": r"Python +compiled driver +C\n.*\n  32 +\d.*\n  256 +\d.*Axes",
    "fit": r"Python .*compiled driver .*C +a call .*90 % at \d",
    "cards": r"rate.*\n  128 +\d.*doorbells.*\n  128 +\d.*played by.*Axes",
}
