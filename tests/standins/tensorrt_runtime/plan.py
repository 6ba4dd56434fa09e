"""The stand-in's plans: a real plan's head, and then the profiles and the ONNX model."""

import json
import struct
import zlib

import onnx

from tests.standins.tensorrt_runtime.basics import IS_RTX, VERSION, IHostMemory, require

MAGIC = b"vtrt" if IS_RTX else b"ftrt"
# Magic, size, version and checksum.
HEAD = struct.Struct("<4s12xQ4sI")
PACKED_VERSION = bytes(map(int, VERSION.split(".")))


def serialise(model, profiles):
    body = json.dumps(profiles).encode() + b"\n" + model.SerializeToString()
    return IHostMemory(HEAD.pack(MAGIC, HEAD.size + len(body), PACKED_VERSION, zlib.crc32(body)) + body)


def deserialise(plan):
    require(len(plan) >= HEAD.size, "Serialization: the plan is too short")
    magic, _, version, checksum = HEAD.unpack_from(plan)
    require(magic == MAGIC, "Serialization: magic tag does not match")
    require(version == PACKED_VERSION, "Serialization: version tag does not match")
    require(checksum == zlib.crc32(plan[HEAD.size :]), "Serialization: checksum does not match")
    profiles, _, model = plan[HEAD.size :].partition(b"\n")
    return onnx.load_from_string(model), json.loads(profiles)
