"""OpenVINO, imported without the model converter, whose import sends telemetry."""

import sys

_CONVERTER = "openvino.tools.ovc"

# OpenVINO treats its converter as optional, and None in `sys.modules` fails that one import.
_hidden = _CONVERTER not in sys.modules
if _hidden:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
try:
    import openvino
finally:
    if _hidden:
        del sys.modules[_CONVERTER]

__all__ = ["openvino"]
