"""Ranks that count together through rank 0 until a file named `end` appears; quick to start."""

import os
import socket
import time

rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def receive(peer):
    try:
        if byte := peer.recv(1):
            return byte
    except ConnectionError:
        pass
    raise RuntimeError("Connection closed by peer")


if rank == 0:
    server = socket.create_server(("", port))
    peers = [server.accept()[0] for _ in range(world_size - 1)]
else:
    while (master := socket.socket()).connect_ex((address, port)) != 0:
        time.sleep(0.02)


def step():
    """Whether to go on."""
    if rank != 0:
        master.send(b"?")
        return receive(master) == b"y"
    going_on = not os.path.exists("end")
    for peer in peers:
        receive(peer)
    for peer in peers:
        peer.send(b"y" if going_on else b"n")
    return going_on


going_on = step()
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
print(f"attempt {attempt}: rank {rank} of {world_size} counts as pid {os.getpid()}")
while going_on:
    time.sleep(0.02)
    going_on = step()
print("finished")
