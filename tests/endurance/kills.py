"""Kills the daemon while crash-writer runs on its mount, and checks the source."""
from harness import Mount
from modes import can_map, pick_options
from record import Record
from writer import Writer, writer_command

LONGEST_SECONDS = 0.15


def add_arguments(parser):
    parser.add_argument("--count", type=int, default=1000, help="how many kills (default 1000)")
    parser.add_argument("--skip-syncs", action="store_true", help="the check must then fail")


def endure(arguments, scratch, chance):
    source, path = scratch / "source", scratch / "mount"
    source.mkdir()
    path.mkdir()
    record = Record(source)

    for number in range(arguments.count):
        options = pick_options(number, chance)
        if number % 2:
            options += f",tier.dir={scratch / 'tier'},tier.size=4M"
        print(f"kill {number + 1}: {options}")
        write = writer_command(scratch, path, chance, can_map(options), arguments.skip_syncs)
        mount = Mount(source, path, options, ())
        try:
            mount.start()
            with Writer(write, record) as writer:
                # The others may fall while a database recovers from the kill before.
                if number % 5 != 4:
                    writer.follow_until_all_have_synced()
                writer.follow_for(chance.uniform(0, LONGEST_SECONDS) * chance.random())
                mount.kill()
                writer.follow_to_the_end()
        finally:
            mount.finish()
        record.check(source)
    return f"{arguments.count} kills lost nothing: {record.summary()}"
