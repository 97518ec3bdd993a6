SHOWN = {
    "table": r"^to the subscribers through the softwire to 2001:db8::b0b:\n[^\n]*:2100\nto the Internet:"
    r"\n[^\n]*host-unreachable[^\n]*\n$",
    "upstream": r"^to the Internet:\n[^\n]*:1500 > 203[^\n]*\n[^\n]*::a11c:\n[^\n]*ICMPv6DestUnreach[^\n]*"
    r"\n[^\n]*::b0b:\n[^\n]*:2100\n(?!to ).*decapsulated: 1, hairpinned: 1, ICMP errors: 1",
    "size": r"^ +64 bindings in ([^\n]*Mpps\n){7}1,048,576 bindings in 65,536 KiB: +\d[^\n]*\n$",
    "hot": r"1 Axes.*with a million bindings, a packet takes [1-9]\d* ns.*and [1-9]\d* ns",
}
