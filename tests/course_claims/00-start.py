SHOWN = {
    "check": r"ports a0 a1 b0 b1.*a1 received \[b'Any 14 bytes or more will do as a frame\.(\\x00)*'\]",
}
