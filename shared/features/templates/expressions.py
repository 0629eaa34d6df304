"""Parses the code in a tag, and writes it again with the forms in `rewrites`.

MiniJinja has no hook for its operators and shows no syntax tree, so this follows its grammar. It is given only
code that MiniJinja has accepted.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shared.features.templates import rewrites
from shared.features.templates.rewrites import Argument, Expression
from shared.features.templates.tags import TOKEN

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not")
#: Loosest first.
_ARITHMETIC = (("+", "-"), ("~",), ("*", "/", "//", "%"), ("**",))
_NO_TEST_ARGUMENT = ("and", "or", "else", "is")
_CONSTANTS = ("true", "false", "none", "True", "False", "None")


@dataclass(slots=True)
class Code:
    #: With `rewrites.LINE` in place of the tag's line number.
    rewritten: str = ""
    #: Kinds and names, such as `("filter", "upper")`.
    used: list[tuple[str, str]] = field(default_factory=list)
    #: The names that the tag may give a value to.
    bound: set[str] = field(default_factory=set)


def parse(opener: str, body: str) -> Code:
    parser = _Parser(body)
    code = rewrites.printed(parser.expression()) if opener == "{{" else parser.statement()
    parser.found.rewritten = f" {code} " + "\n" * (body.count("\n") - code.count("\n"))
    return parser.found


def _conditional(branches: list[str], condition: str) -> str:
    return "(" + " else ".join([branches[0] + condition, *branches[1:]]) + ")"


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = list(TOKEN.finditer(source))
        self._words = [token[0] for token in self._tokens] + ["", ""]
        self._position = 0
        self.found = Code()

    def statement(self) -> str:
        keyword = self._take()
        self.found.used.append(("statement", keyword))
        parts = [keyword]
        if keyword in ("if", "elif", "do", "autoescape"):
            parts.append(self.expression().code)
        elif keyword == "for":
            parts += [self._targets("in"), self._take(), self._logic().code]
            if self._next == "if":
                parts += [self._take(), self.expression().code]
        elif keyword in ("set", "with", "macro", "block"):
            while self._next:
                parts.append(self._targets("=", "|"))
                if self._next == "|":
                    parts.append(self._filters(Expression("")).code)
                elif self._next:
                    parts += [self._take(), self.expression().code]
                    while keyword == "set" and self._next == ",":
                        parts += [self._take(), self.expression().code if self._next else ""]
        elif keyword == "call":
            if self._next == "(":
                parts += [self._targets(")"), self._take()]
            parts.append(self.expression().code)
        elif keyword == "filter":
            parts.append(self._filters(self._filter(Expression(""))).code.removeprefix("|"))
        return " ".join([*parts, *self._words[self._position : -2]])

    def expression(self) -> Expression:
        start = self._position
        value = self._logic()
        while self._skip("if"):
            condition = f" if {self._logic().code}"
            branches = [value, self.expression()] if self._skip("else") else [value]
            value = self._since(
                start,
                _conditional([each.code for each in branches], condition),
                printed=_conditional([rewrites.printed(each) for each in branches], condition),
                optional=len(branches) == 1 or any(each.optional for each in branches),
            )
        return value

    def _logic(self) -> Expression:
        """`and`, `or` and `not` are left as they are, so their order does not matter here."""
        start, parts = self._position, list[str]()
        while True:
            while self._next == "not":
                parts.append(self._take())
            value = self._comparison()
            if self._next not in ("and", "or"):
                code = " ".join([*parts, value.code])
                return self._since(start, code, optional=value.optional) if parts else value
            parts += [value.code, self._take()]

    def _comparison(self) -> Expression:
        start = self._position
        operands, operators = [self._arithmetic(0)], []
        while self._next in _COMPARISONS:
            operators.append(f"not {self._take()}" if self._skip("not") else self._take())
            operands.append(self._arithmetic(0))
        if not operators:
            return operands[0]
        code = rewrites.comparison(operands, operators, self._since(start, "").source)
        return self._since(start, code, floats="none")

    def _arithmetic(self, level: int) -> Expression:
        if level == len(_ARITHMETIC):
            return self._filters(self._unary())
        start = self._position
        operands, operators = [self._arithmetic(level + 1)], []
        while self._next in _ARITHMETIC[level]:
            operators.append(self._take())
            operands.append(self._arithmetic(level + 1))
        if not operators:
            return operands[0]
        code = rewrites.arithmetic(operands, operators)
        return self._since(start, code, floats="none" if "~" in operators else "computed")

    def _unary(self) -> Expression:
        start = self._position
        if self._skip("-"):
            return self._since(start, f"(-{self._unary().code})", floats="computed")
        value = self._primary()
        while self._next in (".", "[", "("):
            value = self._postfix(value, start)
        return value

    def _primary(self) -> Expression:
        start = self._position
        word = self._take()
        if word == "(":
            items = self._list(")", self.expression)
            if len(items) == 1 and self._words[self._position - 2] != ",":
                return items[0]._replace(code=f"({items[0].code})")
            return self._since(start, f"({''.join(f'{item.code}, ' for item in items)})", items=items)
        if word == "[":
            return self._since(
                start, f"[{', '.join(item.code for item in self._list(']', self.expression))}]"
            )
        if word == "{":
            pairs = self._list("}", self._pair)
            code, printed = rewrites.listed(pairs), rewrites.listed(pairs, rewrites.printed)
            return self._since(start, f"{{{code}}}", printed=f"{{{printed}}}")
        if word.startswith(("'", '"')):
            while self._next.startswith(("'", '"')):
                word += f" {self._take()}"
            return Expression(word, word, constant=True, floats="none")
        if word[0].isdigit() or word in _CONSTANTS:
            return Expression(word, word, constant=word.lower() != "none", floats="none")
        return Expression(word, word, path=(word,))

    def _postfix(self, value: Expression, start: int) -> Expression:
        if self._next == "(":
            self.found.used += [("function", value.path[0])] if len(value.path) == 1 else []
            return self._since(start, f"{value.code}({rewrites.listed(self._arguments())})")
        if self._skip("."):
            name = self._take()
            if self._next == "(":
                self.found.used.append(("method", name))
                return self._since(start, rewrites.method(value, name, self._arguments()))
            code = f"{value.code}.{name}"
        else:
            self._take()
            index = []
            while not self._skip("]"):
                index.append(Expression(self._take()) if self._next == ":" else self.expression())
            name = index[0].text or index[0].code if len(index) == 1 and index[0].constant else ""
            code = f"{value.code}[{''.join(each.code for each in index)}]"
        path = (*value.path, name) if value.path else ()
        return self._since(start, rewrites.attribute(value, name, code), path=path)

    def _filters(self, value: Expression) -> Expression:
        while self._next in ("|", "is"):
            value = self._filter(value) if self._skip("|") else self._test(value)
        return value

    def _filter(self, value: Expression) -> Expression:
        name = self._name("filter")
        arguments = self._arguments()
        self.found.used += rewrites.named_in(name, arguments)
        path = value.path if name in ("default", "d") else ()
        source = f"{value.source}|{name}"
        if arguments:
            source += f"({rewrites.listed(arguments, lambda each: each.source)})"
        return Expression(
            rewrites.filtered(value, name, arguments), source, path, floats=rewrites.floats_from(name)
        )

    def _test(self, value: Expression) -> Expression:
        self._take()
        negated = self._skip("not")
        name = self._name("test")
        arguments = self._arguments()
        word, has_brackets = self._next, self._words[self._position - 1] == ")"
        if word and not has_brackets and word not in _NO_TEST_ARGUMENT and word[0] not in ",:|~)]}<>=!*/%":
            arguments = [Argument("", self._unary())]
        return Expression(
            rewrites.tested(value, name, arguments, negated=negated), value.source, floats="none"
        )

    def _name(self, kind: str) -> str:
        name = self._take()
        while self._next == ".":
            name += self._take() + self._take()
        self.found.used.append((kind, name))
        return name

    def _arguments(self) -> list[Argument]:
        return self._list(")", self._argument) if self._skip("(") else []

    def _argument(self) -> Argument:
        if self._words[self._position + 1] == "=":
            return Argument(self._take() + self._take(), self.expression())
        return Argument(self._take() if self._next in ("*", "**") else "", self.expression())

    def _pair(self) -> Argument:
        return Argument(self.expression().code + self._take(), self.expression())

    def _list[Item](self, closer: str, item: Callable[[], Item]) -> list[Item]:
        items = []
        while not self._skip(closer):
            items.append(item())
            self._skip(",")
        return items

    def _targets(self, *ends: str) -> str:
        words = []
        while self._next and self._next not in ends:
            words.append(self._take())
        self.found.bound.update(words)
        return " ".join(words)

    def _since(self, start: int, code: str, **fields: Any) -> Expression:
        source = self._source[self._tokens[start].start() : self._tokens[self._position - 1].end()]
        return Expression(code, source, **fields)

    @property
    def _next(self) -> str:
        return self._words[self._position]

    def _take(self) -> str:
        self._position += 1
        return self._words[self._position - 1]

    def _skip(self, word: str) -> bool:
        found = self._next == word
        self._position += found
        return found
