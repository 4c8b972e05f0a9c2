"""clickhouse_main.py LIBRARY FOLDER: run ClickHouse in the foreground, from FOLDER/config.xml.

This is `clickhouse local` from libchdb with its HTTP listener on, so authentication, grants, KeeperMap and query
cancellation are ClickHouse's own.
"""

import ctypes
import sys

LISTEN_FOREVER = (
    "SYSTEM START LISTEN HTTP; SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null"
)


class Result(ctypes.Structure):
    _fields_ = [("unused", ctypes.c_uint64 * 6), ("error", ctypes.c_char_p)]


library, folder = ctypes.CDLL(sys.argv[1]), sys.argv[2]
library.query_stable_v2.restype = ctypes.POINTER(Result)
words = ["clickhouse", f"--config-file={folder}/config.xml", f"--path={folder}/data", f"--query={LISTEN_FOREVER}"]
argv = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
sys.exit((library.query_stable_v2(len(words), argv).contents.error or b"stopped").decode())
