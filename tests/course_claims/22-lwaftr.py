SHOWN = {
    "table": r"softwire to 2001:db8::b0b:.*:2100\nto the Internet:.*host-unreachable",
    "upstream": r"^to the Internet:.*:1500 > 203.*::a11c:.*ICMPv6DestUnreach.*::b0b:.*hairpinned: [12]",
    "size": r"64 bindings in .*1,048,576 bindings in 65,536 KiB",
    "hot": r"Figure.*with a million bindings",
}
