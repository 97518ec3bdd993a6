SHOWN = {
    "connect": r"def tx_batch",
    "visual": r"handed to a card.*packet of 60 bytes",
    "pdb": r"packet of 60 bytes.*len=72.*\((\d+), Avail\(.*_notify.*idx=\1\)\n1\n",
    "running": r"last_used (\d+).*last_used \1.*(◐.*){5}",
    "difference": r"Mine differs.*queue_notify.*\+[^\n]*tx\.avail\.idx",
    "diagnosis": r"no-kick",
}
