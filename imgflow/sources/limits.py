"""How large an input may be. A small compressed file can claim more memory and time than any machine has."""

from imgflow.errors import UserError

MIB = 2**20
MAX_MEMBER_BYTES = 512 * MIB  # one file of an archive, or one cell of pictures
MAX_JSON_BYTES = 128 * MIB
MAX_LINE = 100_000  # characters, in a line or a cell of text
MAX_PLAIN_LINE = 10_000_000  # in a file of sentences to rewrite, whose long lines are cut
MAX_ROWS = 10_000_000
MAX_EXPANSION = 100
ANY_PICTURES, ANY_TEXT = 1024 * MIB, 16 * MIB  # up to these sizes, a file may expand by any factor


def check_expansion(name: str, packed: int, unpacked: int, always_allowed: int) -> None:
    if unpacked > max(always_allowed, MAX_EXPANSION * packed):
        raise UserError(
            f"{name} unpacks to more than the limit, which is {always_allowed // MIB:,} MiB or {MAX_EXPANSION} times "
            "its own size. If it is sound, unpack it, or save it without compression."
        )


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{name} is over the limit of {MAX_ROWS:,} rows. Divide it into several files.")
