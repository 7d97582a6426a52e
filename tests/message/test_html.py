import pytest

from milter.message.extract import extract
from tests.message.samples import multipart, page, part


@pytest.mark.parametrize(
    ("html", "seen"),
    [
        ("Vi<b>a</b>g<!-- x -->r<made-up>a</made-up><?x>!", "Viagra!"),
        (
            "<table><tr><td>one<td>two</table>three<br>four<font><div>five</div></font>six",
            "one two three four five six",
        ),
        ("&#86;&#x69;agra&nbsp;&amp; caf&eacute;", "Viagra & café"),
        ("<title>no</title><style>p {}</style><script>no</script><template>no</template>yes", "yes"),
        ('<a title="a > b">yes</a> 1 < 2', "yes 1 < 2"),
        ("Vi<span style='display:none'>xx</span>agra", "Viagra"),
        ("<div>" * 3000 + "deep", "deep"),
        (
            "<b>x</b>" * 1500 + "<p>Vi<font color=red>ag</font>ra<font color=white>no</font>",
            "x" * 1500 + " Viagra",
        ),
        (f"<!-- {'x' * 200_000} -->late", "late"),
        (f"{'early ' * 300}<!-- {'x' * 30_000} -->late", "early " * 300 + "late"),
        ("V<br hidden>i<span style='font-size:0'> </span>ag<div hidden>x</div>ra", "Viagra"),
    ],
    ids=range(11),
)
def test_html_reads_as_it_is_shown(html, seen):
    assert extract(page(html)).text.decode() == seen


@pytest.mark.parametrize(
    "html",
    [
        '<div style="DISPLAY : None !important"><p>{}</div>',
        "<p hidden>{}</p>",
        '<span style="visibility:hidden">{}</span>',
        '<span style="opacity:0.0">{}</span>',
        '<span style="font-size:0">{}</span>',
        '<span style="color:red; font-size: 1px">{}</span>',
        '<div style="max-height:0;overflow:hidden">{}</div>',
        '<div style="position:absolute;left:-9999px">{}</div>',
        '<font color="#FEFEFE">{}</font>',
        '<span style="color:rgb(255, 255, 255)">{}</span>',
        '<span style="color:transparent">{}</span>',
        "<table bgcolor=black><td><font color=#000000>{}</font></table>",
        '<style>/* a */ p {{margin:0}} .x, #y {{display:none}}</style><div class="w x">{}</div>',
        '<p style="font: bold 0/0 a">{}</p>',
        '<p style="display:/**/none!important;display:block">{}</p>',
        '<div style="font-size:0"><p style="font-size:1.2em"><b>{}</b></div>',
        "<style>u {{font-size:0}}</style><u>{}</u>",
        "<style><!-- /* a */ div /* b */ u {{left:-9999px}} --></style><div><u>{}</u></div>",
        "<style>u {{font-size:0}}</style>" + "<i></i>" * 600 + "<u>{}</u>",
        "<style>div > p + p {{opacity:0}}</style><div><p></p><p>{}</div>",
        "<style>.a p:first-child {{visibility:hidden}}</style><div class=a><div><p>{}</div></div>",
        "<style>[lang=x] {{display:none!important}}</style><p lang=x style='display:block'>{}</p>",
        "<style>#a {{font-size:0}} p.b {{font-size:14px}}</style><p id=a class=b>{}</p>",
        "<style>@media screen {{p {{display:none}}}}</style><p>{}</p>",
        "<style>div {{color:#123}} p {{background:#123}}</style><div><p>{}</div>",
        *(
            f'<p style="color:{colour}">{{}}</p>'
            for colour in (
                "snow",
                "hsl(0,0%,99%)",
                "rgb(255 255 255)",
                "rgba(0,0,0,.01)",
                "#0000",
                "#12345600",
            )
        ),
        '<p style="color:red;background:#f00 none no-repeat">{}</p>',
        '<p style="max-height:0;overflow-y:hidden">{}</p>',
        '<p style="transform:scale(0)">{}</p>',
        '<p style="position:absolute;clip:rect(0, 0, 0, 0)">{}</p>',
        '<p style="clip-path:inset(100%)">{}</p>',
        '<p style="position:absolute;right:-9999px">{}</p>',
        "<style>p:first-of-type {{display:none}}</style><p>{}</p>",
        "<style>:is(p):nth-of-type(2) {{font:0/0 a}}</style><p></p><p>{}</p>",
        "<style>@media print, (min-width:0) {{p {{display:none}}}}</style><p>{}</p>",
        "<style media='only screen'>@supports (display:block) {{p {{display:none}}}}</style><p>{}</p>",
        "<style>a:hover {{background:red}} .a {{color:#fff}}</style><p class=a>{}</p>",
    ],
)
def test_hidden_text_is_set_apart_and_does_not_use_up_the_visible_budget(html):
    kept = extract(page(html.format("filler " * 5000) + "shown"))
    assert kept.text == b"shown"
    assert kept.hidden.startswith(b"filler filler")
    assert b"text:hidden" in kept.notes


@pytest.mark.parametrize(
    "html",
    [
        '<div style="font-size:0"><div style="font-size:14px">shown</div></div>',
        '<p style="font-size:0.9em;opacity:0.8;line-height:0;text-decoration:none;margin-left:-10px">shown',
        '<table bgcolor="#003366"><td><font color="white">shown</font></table>',
        '<table background="night.gif"><td><font color="white">shown</font></table>',
        '<a style="background-color:#06c;color:#fff">shown</a>',
        '<p style="background-color:#fff">shown',
        '<style>body {background:#000}</style><font color="white">shown</font>',
        '<style>@media (max-width:600px) {.a {margin:0} .wide {display:none}}</style><p class="wide">shown',
        "<style>.a {font-size:14px}</style><div style='font-size:0'><p class=a>shown",
        "<style>div p {font:12px/0 serif}</style><div style='font-size:0'><p>shown",
        "<style>p {display:none} .a {display:block}</style><p class=a>shown",
        "<style>p {display:none}</style><p style='display:block'>shown",
        "<style>p:hover, p::before, p >, div p {display:none}</style><p>shown",
        "<style>p {display:none} @media (min-width:480px) {p {display:block}}</style><p>shown",
        "<style></style>" * 250 + "<style>p {font-size:14px}</style><div style='font-size:0'><p>shown",
        "<style>"
        + "@media a{}" * 450
        + "@media all{p{font-size:14px}}</style><div style='font-size:0'><p>shown",
        "<style media=print>p {display:none}</style><p>shown",
        "<style media='screen and (max-width:480px)'>p {display:none}</style><p>shown",
        "<style>@media not screen {p {display:none}}</style><p>shown",
        "<style>@media (prefers-color-scheme:dark) {p {color:white}}</style><p>shown",
        "<style>@media (min-width:40em) {p {font-size:14px}}</style><div style='font-size:0'><p>shown",
        "<style>@media (min-width:1024px) {p {display:block!important}}</style><p style='display:none'>shown",
        "<p style='color:rgba(0,0,0,.5);transform:scale(0.9);text-transform:none;overflow-x:hidden'>shown",
        "<style>div:has(p) p {font-size:14px}</style><div style='font-size:0'><p>shown",
        "<style>" + "p {top:0}" * 900 + "p {font-size:9px}</style><div style='font-size:0'><p>shown",
        "<div style='visibility:hidden'>not<p style='visibility:visible'>shown",
        "<div style='color:white'><a href=x>shown</a>",
    ],
)
def test_ordinary_styling_hides_nothing(html):
    assert extract(page(html)).text == b"shown"


def test_text_hidden_in_several_ways_is_kept_in_the_documents_order():
    html = "<style>u {opacity:0}</style><u>one</u><p style='display:none'>two</p><p hidden>three</p><u>four"
    assert extract(page(html)).hidden == b"one two three four"


def test_link_targets_and_markup_are_kept():
    html = '<a href="http://a.example/?x=1&amp;y">go</a><img src=cid:1><img src=cid:1><form action=/post>'
    kept = extract(page(html))
    assert kept.links == b"http://a.example/?x=1&y\ncid:1\n/post"
    assert kept.markup == b'<a href="http://a.example/?x=1&amp;y"><img src=cid:1><form action=/post>'


def test_a_redirect_is_a_link_and_the_lines_of_a_drawing_are_apart():
    kept = extract(
        page("<meta http-equiv=refresh content='0;url=http://a.example/'><svg><text>a<tspan x=0>b")
    )
    assert (kept.links, kept.text) == (b"http://a.example/", b"a b")


def test_the_plain_alternative_counts_only_when_the_html_shows_no_text():
    shown = extract(multipart(part("plain"), page("rich"), subtype="alternative"))
    blank = extract(multipart(part("plain"), page("<img src=a>"), subtype="alternative"))
    assert (shown.text, shown.hidden) == (b"rich", b"")
    assert (blank.text, blank.hidden) == (b"", b"plain")


def test_too_many_tags_are_noted():
    kept = extract(page("early" + "<i>" * 50_000))
    assert kept.text == b"early"
    assert b"cut:html" in kept.notes
