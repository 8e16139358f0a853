"""The template language, against Jinja as transformers sets it up."""

import json
import random

import pytest
from support.preparing import Workspace, chat, decode
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "s": '  Héllo, wörld\'s\t"Q" <b>\n日本語 😀 ',
    "n": [3, 1, 2, 1],
    "d": {"b": 1, "a": [1.5, None, True], "C": {"é": "\x01\x7f\u2028"}, "items": "x", "e": {}},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}},
        {"name": "cy", "age": 30},
    ],
    "tree": [{"v": 1, "c": [{"v": 2, "c": [{"v": 3}]}]}, {"v": 4}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7.5 // 2
-7.5 % 2, 1e3, 1e16, 1.5e-5, 0.1 + 0.2, 1_000, 0x1F, 0o17, 0b11, 100000000.0, -0.0, true + true
+3, 1 / 3, 1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'b', [1, 2] < [1, 3], (1, 2) == [1, 2], d == d
{} == {}, 1 in n, 'H' in s, 'b' in d, 5 not in n, 1 in nothing, not 1 in n, none == nothing
nothing == nothing, 0 or 'x', '' and 1, none or [], not [], 1 if 0 else 2 if 0 else 3
(1 if false) ~ 'a', 1 ~ 2 ~ none, 'ab' * 2, 2 * [0], 'a' * -1, n + [4], (1,) + (2,), (), 'a' 'b'
{'a': 1, 'a': 2, 3: (4,)}, 2 * 3 ~ 4, '\x41\u00e9\U0001F600\101\q\\\'', "a\tb\n", s, [s], d
"it's", [nothing], '}}', {'a': {'b': 1}}, s[2], s[-2], s[3:9], s[::-1], s[-5::2], s[99:]
s[5:1:-1], s[99] is defined, n[-1], n[1:], n[::-2], n.0, d.a.1, d['items'], d.z is defined
people[0].pet.kind, d.a[9] is undefined, none.x is defined, n[:-9], s.strip(), s.lstrip()
s.rstrip(' 😀'), s.strip(' H'), s.split(), s.split('l'), s.split(None, 1), ''.split(',')
s.rsplit(' ', 2), s.rsplit(maxsplit=1), s.splitlines(), 'a\r\nb\n'.splitlines(true)
s.partition(','), s.rpartition('z'), s.upper(), s.lower(), s.title(), 'hELLO wORLD'.capitalize()
'straße'.upper(), 'ΟΔΟΣ ΟΣΑ'.lower(), s | title, s.startswith('  H'), s.endswith(('x', ' '))
s.startswith('é', 3), s.find('w'), s.rfind('l'), s.find('l', 6), s.find('z'), s.count('l')
s.replace('l', 'LL'), s.replace('l', '', 1), 'aé'.replace('', '-'), ''.replace('', '-')
'-'.join('abc'), 'ab'.removeprefix('a'), 'ab'.removesuffix('b'), 'ab'.center(5)
'a'.center(4, '*'), 'a'.ljust(3), 'a'.rjust(3), '-5'.zfill(4), '12'.isdigit(), 'é'.isalpha()
'a1'.isalnum(), ' \n'.isspace(), ''.isspace(), 'a1'.islower(), 'A'.isupper(), '1'.isupper()
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', 'b')
'{x!r:>6}|{y:.2f}|{p.name}'.format(x='a', y=1, p=people[0]), '%s-%d' % ('a', 2.7)
'%5.2f|%-4s|%04d|%x|%r|%%' % (1, 'a', 7, 255, 'b'), '%(b)s' % d, '%s' % n, '%s!' | format(none)
d.get('b'), d.get('z'), d.get('z', 5), d.keys() | list, d.values() | list, d.items() | list
n.index(2), n.count(1), d | tojson, d | tojson(indent=2)
d | tojson(ensure_ascii=true, sort_keys=true), s | tojson(true), [[], {}] | tojson(indent=1)
d | tojson(separators=(',', ':')), {1: 2, none: 3, true: 4, 1.5: 5} | tojson, (1, 'a') | tojson
n | tojson(indent='\t'), s | trim, s | trim(' H'), s | length, s | upper, s | lower
s | capitalize, s | e, s | wordcount, 5 | string, none | trim, '<' + '<' | safe
('<' | safe) + '&', '<' ~ '<' | safe, '<' | safe | e, '<' | safe | forceescape
'<' | safe is escaped, 'a\n\nb' | indent, 'a\n\nb\n' | indent(2, true, true)
'a\nb' | indent('> ', first=true), 'a' | center(4), s | replace('l', 1)
'one two three four five' | truncate(12), 'one two three four five' | truncate(12, true, '!', 0)
'short' | truncate(5), '42' | int, '4.9' | int, 'x' | int, 'x' | int(7), '0x1f' | int(base=16)
-3.9 | int, none | int, true | int, ' 1 ' | float, 'x' | float, 2.5 | round, 2.675 | round(2)
1.21 | round(1, 'ceil'), 1.29 | round(1, 'floor'), 1250 | round(-2), 7 | round, -3 | abs
-1.5 | abs, nothing | default('x'), none | default('x'), '' | d('x', true), nothing | default
nothing | length, nothing | list, nothing | join, n | first, n | last, [] | first is defined
n | min, n | max, n | sum, n | sort, n | sort(true), n | unique | list, n | reverse | list
s | reverse, s | first, 'ab' | list, d | list, n | join(', '), n | batch(3) | list
n | batch(3, 0) | list, n | slice(3, 0) | list, d | dictsort | map('first') | list
d | dictsort(true, reverse=true) | first, {'a': 2, 'b': 1} | dictsort(by='value')
d | items | first, people | map(attribute='name') | join
people | map(attribute='pet.kind', default='-') | list, people | join('/', 'name')
people | selectattr('pet') | list | length, people | rejectattr('age', '==', 30) | list
people | sum('age', 1), people | max(attribute='age')
people | sort(attribute='age,name') | map(attribute='name') | map('upper') | list
people | unique(attribute='age') | list
people | groupby('age') | map(attribute='grouper') | list, (people | groupby('age') | last).list
['b', 'A', 'a'] | sort, n | select('odd') | list, n | reject('in', [1]) | list
[0, 1] | select | list, none | select | list, 'y' if [] | select else 'n', n is iterable
s is sequence, d is mapping, 1 is number, true is integer, 1.0 is float, true is boolean
none is none, 1 is iterable, nothing is iterable, 0 is false, 4 is divisibleby 2, 4 is even
1 is not string, n is sameas n, 2 is gt(1), 'a' is lower, 1 is in n, range is callable
'trim' is filter, 'odd' is test, range(3) | list, range(5, 0, -2) | list, dict(a=1)
dict([('a', 1)], b=2), d | attr('b') is defined, strftime_now('%Y') | length
range(*[1, 3]) | list, dict(**{'a': 1}), tools, add_generation_prompt
""".strip().splitlines()

STATEMENTS = [
    "{% for x in n %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.first }}{{ loop.last }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{{ loop.length }};"
    "{% endfor %}",
    "{% for x in n if x > 1 %}{{ x }}{{ loop.last }}{% else %}no{% endfor %}"
    "{% for x in [] %}{% else %}no{% endfor %}{% for x in n %}{% break %}{% else %}no{% endfor %}",
    "{% for x in n %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}!"
    "{% endfor %}{% for p in people %}{{ loop.changed(p.age > 0) }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a }}{{ c }}{% endfor %}",
    "{% for k in d %}{{ k }}{% endfor %}",
    "{% for t in tree recursive %}({{ t.v }}@{{ loop.depth }}{{ loop(t.c) }}){% endfor %}",
    "{% set x = 0 %}{% for i in n %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}"
    "{% if true %}{% set y = 1 %}{% endif %}{{ y }}{% set a, b = 1, 2 %}{{ b }}",
    "{% set ns = namespace({'k': 1}, sum=0) %}{% for i in n %}{% set ns.sum = ns.sum + i %}"
    "{% endfor %}{{ ns.sum }}{{ ns['k'] }}{{ ns.z is defined }}",
    "{% set t | upper | trim %} a{{ 1 }} {% endset %}{{ t }}{% filter upper %}b{% endfilter %}"
    "{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{% endmacro %}"
    "{% set late = 9 %}{{ m(1) }}{{ m(c=3, a=2) }}{{ m() | length }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}"
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(30) }}",
    "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(v) m() %}<{{ v }}>{% endcall %}",
    "{% macro m() %}{{ x }}.{% endmacro %}{% for x in n %}{{ m() }}{% endfor %}",
    "{% set c = cycler(1, 2) %}{% set j = joiner('|') %}"
    "{% for _ in n %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}",
    "a\r\nb\r{{ 'c\r\nd' }}\n\n",
    "ab{% if false %}{{ 1 | no_such_filter }}{% endif %}",
]

FAULTS = [
    "{{ nothing.x }}",
    "{{ nothing + 1 }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + none }}",
    "{{ 1 / 0 }}",
    "{{ 1 < 'a' }}",
    "{{ n.append(1) }}",
    "{{ d.update({}) }}",
    "{{ s.__class__.__name__ }}",
    "{{ none | length }}",
    "{{ n | select | length }}",
    "{{ nothing | tojson }}",
    "{{ 1 | no_such_filter }}",
    "{{ s | trim(what=1) }}",
    "{{ range(100001) }}",
    "{{ raise_exception('no') }}",
    "{% for x in none %}{% endfor %}",
    "{% set a, b = n %}",
    "{% set d.x = 1 %}",
    "{% macro m() %}{% endmacro %}{{ m(1) }}",
    "{% include 'config.json' %}",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{{ 1 + }}",
    "{{ (1 }}",
    "{{ 'a }}",
    "{# open",
]


def jinja(source):
    [text], _ = render_jinja_template([chat("")], chat_template=source, **VARIABLES)
    return text


@pytest.fixture(scope="module")
def preview(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("jinja"))
    job = work.job([{"messages": chat(""), "chat_template_kwargs": VARIABLES}])

    def run(source, status=0):
        work.write("model/chat_template.jinja", source)
        flags = ["--assistant_only_loss=false", "--max_length=100000"]
        result = work.run("preview", "--json", *job, *flags, status=status)
        return result.stderr if status else decode(json.loads(result.stdout)["input_ids"])

    return run


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("source", [f"{{{{ [{line}] }}}}" for line in EXPRESSIONS] + STATEMENTS)
def test_renders_as_jinja_does(preview, source):
    assert preview(source) == jinja(source)


@pytest.mark.parametrize("source", FAULTS)
def test_what_jinja_rejects_is_refused_with_its_line(preview, source):
    with pytest.raises(Exception):  # noqa: B017
        jinja("ab\n" + source)
    assert "chat_template.jinja:2: " in preview("ab\n" + source, status=2)


def test_white_space_around_tags(preview):
    rng = random.Random(0)

    def blank():
        return "".join(
            rng.choices([" ", "  ", "\t", "\n", "\n", "x", "\u00a0"], k=rng.randrange(4))
        )

    def tag(opening, content, closing, closing_signs=("", "", "-", "+")):
        signs = rng.choice(["", "", "-", "+"]), rng.choice(closing_signs)
        return f"{blank()}{opening}{signs[0]} {content} {signs[1]}{closing}{blank()}"

    def piece():
        return rng.choice(
            [
                tag("{{", "'v'", "}}", ["", "-"]),
                tag("{#", "note", "#}"),
                tag("{%", "if true", "%}") + tag("{%", "endif", "%}"),
                tag("{%", "raw", "%}", ["", "-"]) + "{{ r }}" + tag("{%", "endraw", "%}"),
            ]
        )

    for _ in range(10):
        source = "".join(piece() for _ in range(200))
        assert preview(source) == jinja(source)
