from pydriver import Batch, Nic

class Loop:
    taken: int
    batches: tuple[Batch, ...]
    def run(self, size: int, limit: int) -> bool: ...

class ForwardLoop(Loop):
    def __init__(self, left: Nic, right: Nic) -> None: ...

class GenerateLoop(Loop):
    def __init__(self, nic: Nic, template: bytes) -> None: ...
