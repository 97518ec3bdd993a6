SHOWN = {
    "stepped": r"64 +3\.\d+ +9\.\d+ +5\.2 +8\.3\n.*4096 +3\.\d+ +41\d +5\.4 +425\n.*Axes",
    "loss": r"64 +27\.\d +28\.\d\n +512 +0 +28\.\d\n +4096 +0 +28\.\d\n.*Axes",
    "own": r"ring size / rate.*\n  4096 +\d.*Ring 64: it forwarded.*lost [1-9]\d%.*Axes",
}
