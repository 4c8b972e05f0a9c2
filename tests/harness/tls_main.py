"""tls_main.py HOST PORT TARGET_HOST TARGET_PORT CERT KEY CLIENT_CA: end TLS, and pass the bytes on."""

import asyncio
import contextlib
import ssl
import sys

host, port, target_host, target_port, cert_file, key_file, client_authority = sys.argv[1:]


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def relay(client_reader, client_writer):
    with contextlib.closing(client_writer), contextlib.suppress(OSError):
        target_reader, target_writer = await asyncio.open_connection(target_host, int(target_port))
        await asyncio.gather(copy(client_reader, target_writer), copy(target_reader, client_writer))


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert_file, key_file)
    if client_authority:
        context.load_verify_locations(client_authority)
        context.verify_mode = ssl.CERT_REQUIRED
    server = await asyncio.start_server(relay, host, int(port), ssl=context)
    await server.serve_forever()


asyncio.run(main())
