"""A pool's `worker` that writes what each job's arguments say, right or wrong."""

import json
import os
import sys

TASK = {"call": "anything", "pool": "puppet", "retries": 0}


def pool(ready="ready 1 {}", **settings):
    return {"size": 1, "worker": [sys.executable, "-IS", __file__, ready], **settings}


def main():
    with open(3, "rb", closefd=False) as lines:
        for line in lines:
            verb, number, value = line.decode().split(" ", 2)
            if verb == "hello":
                os.write(3, f"{sys.argv[1]}\n".encode())
            elif verb == "job":
                args = json.loads(value)["args"]
                os.write(3, args.get("write", "").replace("JOB", number).encode("latin-1"))
                exec(args.get("then", ""))
            elif verb == "cancel":
                os.write(3, f"error {number} {{}}\n".encode())


if __name__ == "__main__":
    main()
