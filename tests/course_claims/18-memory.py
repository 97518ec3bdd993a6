SHOWN = {
    "prefetch": r"hash, cold +\d.*Cannot show here: prefetching on cards.*Published: [^\n]*dissertation"
    r".*Axes",
    "tlb": r"(ring of 512 +ring of 8192|Cannot show here).*Published.*Axes",
    "iommu": r"\n  64 +100 +\d.*\n  128 +100 +\d.*\n  256 +100 +\d"
    r".*Cannot show here: misses in the IOMMU's TLB.*Axes",
    "numa": r"both far .*61\.1\n.*(All near: thread on node \d|Cannot show here: placement).*Axes",
}
