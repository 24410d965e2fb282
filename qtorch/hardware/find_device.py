"""Resolving a device's name, ARN, GetDevice reply or JSON file to a `DeviceSpec`."""

import json
from collections.abc import Mapping
from pathlib import Path

from qtorch.hardware.device_spec import DeviceSpec
from qtorch.hardware.presets import find_preset
from qtorch.hardware.reply import read_reply


def find_spec(device: object) -> DeviceSpec:
    """The spec of a device, given in any of the ways that `Emulator` takes."""
    if isinstance(device, DeviceSpec):
        return device
    if isinstance(device, Mapping):
        return read_reply(device, "the device")
    if not str(device).endswith(".json"):
        return find_preset(device)
    path = Path(str(device)).expanduser()
    try:
        reply = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(
            f"device={str(path)!r} cannot be read ({error}). Give a file that holds the output of "
            "`aws braket get-device`."
        ) from None
    return read_reply(reply, path.stem)
