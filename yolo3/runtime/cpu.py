"""The instruction sets of this CPU."""


def has_avx512() -> bool:
    return any(name == "X86_V4" or name.startswith("AVX512") for name in _list_simd_extensions())


def _list_simd_extensions() -> list[str]:
    import numpy as np

    extensions = np.show_config("dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", []), *extensions.get("found", [])]
