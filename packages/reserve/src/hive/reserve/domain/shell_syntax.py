"""A scanner that finds the placeholders in a shell line, and how each one is quoted.

It follows POSIX and the extensions of bash. A line with a syntax error is read as far as it makes
sense, since the shell will report the error itself.
"""

import re
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from hive.reserve.domain import shell_commands
from hive.reserve.domain.shell_commands import ARITHMETIC, Restriction

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})\}}")  # ${name} is the shell's.

Quoting = Literal["none", "double", "single", "ansi", "range"]
"""`double` also stands for here-documents and arithmetic, and `range` is bash's `{1..9}`."""

_MAX_DEPTH = 40
_KEYWORDS = frozenset({"!", "{", "if", "then", "elif", "else", "while", "until", "do", "time"})
_REDIRECTION = re.compile(r"[0-9]{0,9}(<<<|<<-|<<|>>|>\||>&|<&|<>|&>>|&>|[<>](?!\())")
_SEPARATOR = re.compile(r"&&|\|\||\|&|[;&|\n]")
_ASSIGNMENT = re.compile(r"([\w{}]+)(\[.*\])?\+?=", re.DOTALL)
_PARAMETER = re.compile(rf"[#!]?(?:{NAME}|[0-9]+|[-@*#?$!])?")
_RANGE = re.compile(rf"\{{(?:-?\w+|\{{{NAME}\}})(?:\.\.(?:-?\w+|\{{{NAME}\}})){{1,2}}\}}")
_INTEGER_VARIABLES = frozenset({"RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS"})


def _forbidden(where: str, remedy: str) -> Restriction:
    return Restriction("nothing", where, remedy)


_AFTER_BACKSLASH = _forbidden("right after a backslash", "Double the backslash, or remove it.")
_IN_DELIMITER = _forbidden(
    "in the delimiter of a here-document", "Use a fixed delimiter, such as EOF."
)
_IN_FIXED_DOCUMENT = _forbidden(
    "in a quoted here-document that is inside backticks or has an unusual delimiter",
    "Write $(...) in place of backticks, and use a delimiter such as 'EOF'.",
)
_IN_ASSIGNED_NAME = _forbidden("in the name of a variable", "Write env {NAME}=VALUE COMMAND.")
_AFTER_TILDE = _forbidden("in the user's name after ~", "Give the whole path as the value.")
_IN_UNCLEAR_QUOTES = _forbidden(
    "between single quotes inside a quoted ${...}, which shells read in different ways",
    "Remove the single quotes.",
)
_TOO_DEEP = _forbidden(
    f"in a line that is nested over {_MAX_DEPTH} deep", "Put the line in a script."
)
_IN_RANGE = Restriction("numbers", "in a range", "Give it whole numbers.")
_AS_DESCRIPTOR = Restriction("words", "after >&, which bash expands twice", "Write >{NAME} 2>&1.")


@dataclass
class Slot:
    """One placeholder, which is `line[start:end]`."""

    name: str
    start: int
    end: int
    quoting: Quoting
    restrictions: list[Restriction] = field(default_factory=list)


@dataclass(frozen=True)
class Template:
    """The placeholders of a shell line, and the edits that it needs before they can be filled."""

    slots: list[Slot]
    edits: list[tuple[int, int, str]]
    """The replacements that let quoted here-documents expand variables and keep their text."""


def scan(line: str, names: Set[str]) -> Template:
    """Find the placeholders with these names, except those in comments or escaped ones."""
    scanner = _Scanner(line, names, depth=0)
    try:
        scanner.commands()
    except _TooDeepError:
        matches = (match for match in PLACEHOLDER.finditer(line) if match[1] in names)
        return Template(
            [Slot(match[1], *match.span(), "none", [_TOO_DEEP]) for match in matches], []
        )
    return Template(scanner.slots, scanner.edits)


class _TooDeepError(Exception):
    pass


@dataclass
class _Command:
    """A simple command, without its leading keywords and assignments."""

    piped: bool = False
    words: list[str] = field(default_factory=list)
    word_slots: list[list[Slot]] = field(default_factory=list)
    input_slots: list[Slot] = field(default_factory=list)

    @property
    def in_test(self) -> bool:
        """Whether it is an unfinished `[[ ... ]]`, in which operators do not end a command."""
        return self.words[:1] == ["[["] and self.words[-1] != "]]"


@dataclass(frozen=True)
class _HereDocument:
    command: _Command
    written: str
    """The delimiter with its quotes, which begins at `start`."""
    start: int
    strips_tabs: bool


class _Scanner:
    """A recursive scanner. Each method reads one construct, and moves `_position` past it."""

    def __init__(self, text: str, names: Set[str], *, depth: int, editable: bool = True) -> None:
        self.slots: list[Slot] = []
        self.edits: list[tuple[int, int, str]] = []
        self._text, self._names, self._depth, self._editable = text, names, depth, editable
        self._position, self._end = 0, len(text)

    def commands(self, *, closed: bool = False) -> None:
        """Read a list of commands. If it is `closed`, a parenthesis ends it."""
        commands, opened, documents = [_Command()], list[str](), list[_HereDocument]()
        while (char := self._peek()) and not (char == ")" and closed and not opened):
            command = commands[-1]
            if self._take(" ", "\t", "\\\n") or self._comment():
                continue
            if command.in_test and char in "&|<>\n":
                self._position += 1
            elif match := self._match(_REDIRECTION):
                documents += self._redirection(match[1], command)
            elif match := self._match(_SEPARATOR):
                while char == "\n" and documents:
                    self._here_document(documents.pop(0))
                continued = command.piped and not command.words
                commands.append(_Command(piped=continued or match[0] in ("|", "|&")))
            elif char in "()":
                self._parenthesis(commands, opened)
            else:
                self._command_word(command, opened)
                if command.words[:1] == ["case"] and len(command.words) == 3:
                    opened.append("case")
                    commands.append(_Command())
        self._take(")")
        _restrict_commands(commands)

    def _comment(self) -> bool:
        if is_comment := self._peek() == "#":
            self._position = self._line_end()
        return is_comment

    def _parenthesis(self, commands: list[_Command], opened: list[str]) -> None:
        if len(opened) > _MAX_DEPTH:
            raise _TooDeepError
        if not commands[-1].in_test and self._double_parentheses():
            return
        if is_opening := self._peek() == "(":
            opened.append("(")
        elif opened[-1:] == ["("]:  # Otherwise it ends a pattern of `case`.
            opened.pop()
        self._position += 1
        if not commands[-1].in_test:
            commands.append(_Command(piped=is_opening and commands[-1].piped))

    def _command_word(self, command: _Command, opened: list[str]) -> None:
        start = self._position
        written, slots = self._word()
        if command.words[:1] == ["function"] and written == "{":
            del command.words[:], command.word_slots[:]
        elif command.words:
            command.words.append(_unquoted(written))
            command.word_slots.append(slots)
        elif assignment := _ASSIGNMENT.match(written):
            name_end, equals = start + assignment.end(1), start + assignment.end()
            _restrict((slot for slot in slots if slot.start < name_end), _IN_ASSIGNED_NAME)
            is_integer = assignment[1] in _INTEGER_VARIABLES
            _restrict((slot for slot in slots if is_integer or slot.start < equals), ARITHMETIC)
        elif written == "esac" and opened[-1:] == ["case"]:
            opened.pop()
        elif written not in _KEYWORDS:
            command.words.append(_unquoted(written))
            command.word_slots.append(slots)

    def _redirection(self, operator: str, command: _Command) -> list[_HereDocument]:
        while self._take(" ", "\t", "\\\n"):
            pass
        start = self._position
        written, slots = self._word()
        if operator in ("<<", "<<-"):
            _restrict(slots, _IN_DELIMITER)
            return [_HereDocument(command, written, start, strips_tabs=operator == "<<-")]
        if operator == ">&":
            _restrict(slots, _AS_DESCRIPTOR)
        elif operator == "<<<" or written.startswith("<("):
            command.input_slots += slots
        return []

    def _word(self) -> tuple[str, list[Slot]]:
        start, first = self._position, len(self.slots)
        while char := self._peek():
            if self._take("<(", ">("):
                with self._nested():
                    self.commands(closed=True)
            elif char == "(" and self._position > start and self._text[self._position - 1] == "=":
                self._array()
            elif char in " \t\n;&|()<>":
                break
            elif match := self._match(_RANGE):
                self._mark_all(*match.span(), "range", _IN_RANGE)
            else:
                self._unquoted_part()
        written, slots = self._text[start : self._position], self.slots[first:]
        if user := re.match(r"~[^/'\"$]*", written):
            _restrict((slot for slot in slots if slot.start < start + user.end()), _AFTER_TILDE)
        return written, slots

    def _array(self) -> None:
        self._position += 1
        with self._nested():
            while self._peek() and not self._take(")"):
                start = self._position
                if self._comment():
                    continue
                written, slots = self._word()
                subscript_end = start + (written.find("]=") if written.startswith("[") else 0)
                _restrict((slot for slot in slots if slot.start < subscript_end), ARITHMETIC)
                self._position = max(self._position, start + 1)

    def _unquoted_part(self) -> None:
        if self._take("\\"):
            self._position += 1
        elif self._take("'"):
            while self._peek() and not self._take("'"):
                if not self._placeholder("single"):
                    self._position += 1
        elif self._take("$'"):
            while self._peek() and not self._take("'"):
                if not (self._quoted_escape() or self._placeholder("ansi")):
                    self._position += 1
        elif self._take('"'):
            self._quoted_text('"')
        elif not (self._placeholder("none") or self._expansion(within=None)):
            self._position += 1

    def _quoted_text(self, closer: str) -> None:
        """Read the rest of a double-quoted string, or with no `closer` a here-document."""
        while self._peek() and not (closer and self._take(closer)):
            if not (
                self._quoted_escape() or self._placeholder("double") or self._expansion(closer)
            ):
                self._position += 1

    def _quoted_escape(self) -> bool:
        if not self._take("\\"):
            return False
        if not self._placeholder("double", _AFTER_BACKSLASH):
            self._position += 1
        return True

    def _expansion(self, within: str | None) -> bool:
        """Read an expansion if one starts here. `within` closes the quoted text around it."""
        if self._peek() not in "$`":
            return False
        with self._nested():
            if self._take("`"):
                self._backticks(in_double_quotes=within == '"')
            elif self._take("${"):
                self._parameter(quoted=within is not None)
            elif self._take("$["):
                self._arithmetic("[", "]")
            elif self._take("$$") or not self._take("$") or self._double_parentheses():
                pass
            elif self._take("("):
                self.commands(closed=True)
        return True

    def _parameter(self, *, quoted: bool) -> None:
        self._match(_PARAMETER)
        if self._take("["):
            self._arithmetic("[", "]")
        if self._peek() == ":" and not self._take(":-", ":=", ":?", ":+"):
            self._arithmetic("{", "}")
            return
        in_single_quotes = False
        while self._peek() and not self._take("}"):
            if not quoted:
                self._unquoted_part()
            elif self._take('"'):
                self._quoted_text('"')
            elif self._take("'"):
                in_single_quotes = not in_single_quotes
            elif not (
                self._quoted_escape()
                or self._placeholder("none", *[_IN_UNCLEAR_QUOTES] * in_single_quotes)
                or self._expansion('"')
            ):
                self._position += 1

    def _double_parentheses(self) -> bool:
        """Read `((...))` if it starts here, but not two subshells as in `((a; b) | c)`."""
        if not self._text.startswith("((", self._position, self._end):
            return False
        depth = 0
        for match in re.compile("[()]").finditer(self._text, self._position + 2, self._end):
            depth += 1 if match[0] == "(" else -1
            if depth < 0:
                if not self._text.startswith("))", match.start()):
                    return False
                break
        self._position += 1
        self._take("(")
        self._arithmetic("(", ")")
        self._take(")")
        return True

    def _arithmetic(self, opener: str, closer: str) -> None:
        first, depth = len(self.slots), 0
        while depth >= 0 and (char := self._peek()):
            if not (self._quoted_escape() or self._placeholder("double") or self._expansion("")):
                depth += (char == opener) - (char == closer)
                self._position += 1
        _restrict(self.slots[first:], ARITHMETIC)

    def _backticks(self, *, in_double_quotes: bool) -> None:
        """Read the command, which the shell parses after removing one level of backslashes."""
        escapes = ["\\\\", "\\`", "\\$", *['\\"'] * in_double_quotes]
        positions = []
        while self._peek() and not self._take("`"):
            if not self._take(*escapes):
                self._position += 1
            positions.append(self._position - 1)
        command = "".join(self._text[place] for place in positions)
        inner = _Scanner(command, self._names, depth=self._depth, editable=False)
        inner.commands()
        for slot in inner.slots:
            slot.start, slot.end = positions[slot.start], positions[slot.end - 1] + 1
        self.slots += inner.slots

    def _here_document(self, document: _HereDocument) -> None:
        delimiter, first, start = _unquoted(document.written), len(self.slots), self._position
        is_quoted = delimiter != document.written
        end, continued = self._end, False
        while self._peek():
            line_start, line = self._position, self._text[self._position : self._line_end()]
            self._position += len(line) + 1
            if not continued and (line.lstrip("\t") if document.strips_tabs else line) == delimiter:
                end = line_start
                break
            continued = not is_quoted and (len(line) - len(line.rstrip("\\"))) % 2 == 1
        if is_quoted:
            self._quoted_document(document, start, end)
        else:
            outside, (self._position, self._end) = (self._position, self._end), (start, end)
            self._quoted_text("")
            self._position, self._end = outside
        document.command.input_slots += self.slots[first:]

    def _quoted_document(self, document: _HereDocument, start: int, end: int) -> None:
        """Rewrite a quoted here-document that has a placeholder as an equivalent unquoted one."""
        delimiter = _unquoted(document.written)
        if not (self._editable and re.fullmatch(r"\w[\w.-]*", delimiter)):
            self._mark_all(start, end, "double", _IN_FIXED_DOCUMENT)
        elif self._mark_all(start, end, "double"):
            self.edits.append((document.start, document.start + len(document.written), delimiter))
            special = re.compile(r"[\\$`]").finditer(self._text, start, end)
            self.edits += [(*match.span(), "\\" + match[0]) for match in special]

    def _placeholder(self, quoting: Quoting, *restrictions: Restriction) -> bool:
        match = PLACEHOLDER.match(self._text, self._position, self._end)
        if not match or not self._mark_all(*match.span(), quoting, *restrictions):
            return False
        self._position = match.end()
        return True

    def _mark_all(self, start: int, end: int, quoting: Quoting, *restrictions: Restriction) -> bool:
        slots = [
            Slot(match[1], *match.span(), quoting, list(restrictions))
            for match in PLACEHOLDER.finditer(self._text, start, end)
            if match[1] in self._names
        ]
        self.slots += slots
        return bool(slots)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise _TooDeepError
        yield
        self._depth -= 1

    def _peek(self) -> str:
        return self._text[self._position] if self._position < self._end else ""

    def _take(self, *choices: str) -> bool:
        taken = next(
            (c for c in choices if self._text.startswith(c, self._position, self._end)), ""
        )
        self._position += len(taken)
        return bool(taken)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._position, self._end):
            self._position = match.end()
        return match

    def _line_end(self) -> int:
        end = self._text.find("\n", self._position, self._end)
        return self._end if end < 0 else end


def _unquoted(word: str) -> str:
    return re.sub(r"""['"\\]""", "", word)


def _restrict(slots: Iterable[Slot], restriction: Restriction) -> None:
    for slot in slots:
        slot.restrictions.append(restriction)


def _restrict_commands(commands: list[_Command]) -> None:
    """Apply what each command does with its arguments and its input.

    Any earlier command may be part of a loop or group that is piped into a shell, so all count.
    """
    downstream = None
    for command in reversed(commands):
        for index, restriction in shell_commands.restricted_arguments(command.words):
            _restrict(command.word_slots[index], restriction)
        if downstream:
            _restrict((slot for slots in command.word_slots for slot in slots), downstream)
        own = shell_commands.restricted_input(command.words)
        if on_input := own or downstream:
            _restrict(command.input_slots, on_input)
        downstream = own if own and command.piped else downstream
