import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from antiphon.config.transcription import SpeechOptions
from antiphon.formatting.formatter import format_words
from tests.formatting.support import formatted, mistakes, timed

ENGLISH = {
    "quantities": """
We sold twenty-seven bikes and three hundred and four helmets. > We sold 27 bikes and 304 helmets.
About twelve thousand five hundred people came. > About 12,500 people came.
It weighs a hundred and twenty kilos. > It weighs 120 kilos.
There are fifteen hundred seats. > There are 1,500 seats.
One thousand, two hundred and six of them. > 1,206 of them.
Two million people, or two million three hundred. > 2 million people, or 2,000,300.
It has one point five billion users. > It has 1.5 billion users.
Pi is three point one four. > Pi is 3.14.
It rose zero point oh five percent. > It rose 0.05%.
Get version two point ten point one. > Get version 2.10.1.
Two and a half per cent, or one percent. > 2.5%, or 1%.
It takes five to ten days. > It takes 5 to 10 days.
Five or six percent. > 5 or 6%.
Between one hundred and two hundred came. > Between 100 and 200 came.
Between five hundred and six thousand came. > Between 500 and 6,000 came.
One hundred, two hundred, five thousand. > 100, 200, 5,000.
She came twenty first, on her hundred and first try. > She came 21st, on her 101st try.
It is on the twenty second floor. > It is on the 22nd floor.
Go to room five, or press one. > Go to room 5, or press 1.
I live at nine Mill Lane. > I live at 9 Mill Lane.
Ten, twenty, thirty. > 10, 20, 30.
""",
    "money": """
It is one hundred thirty-five dollars. > It is $135.
It is one hundred and uh sixty two dollars. > It is $162.
It is one hundred. And eight dollars. > It is $108.
It is one hundred, thirty five dollars. > It is $135.
Send ninety dollars, and five cents. > Send $90.05.
That's two dollars fifty. > That's $2.50.
That's a dollar twenty five. > That's $1.25.
It is five cents. > It is 5 cents.
I have a twenty dollar bill. > I have a $20 bill.
We raised two and a half million euros. > We raised €2.5 million.
We raised a million dollars. > We raised $1 million.
From twenty to fifty dollars. > From $20 to $50.
It is 132 dollars or 3.2 million dollars. > It is $132 or $3.2 million.
It is $45 and nine cents, or $5 million dollars. > It is $45.09, or $5 million.
It is 1,200 dollars, and 15 percent. > It is $1,200, and 15%.
I paid ten dollars twenty minutes ago. > I paid $10 20 minutes ago.
The balance is one hundred dollars. Fifty is fine. > The balance is $100. 50 is fine.
""",
    "times": """
Come at eleven a m or two forty-five p.m. tomorrow. > Come at 11 AM or 2:45 PM tomorrow.
It ends at five p.m. Then we eat. > It ends at 5 PM. Then we eat.
At nine oh five A.M. on Monday. > At 9:05 AM on Monday.
At 8.15am, or 9 30 a.m. > At 8:15 AM, or 9:30 AM.
At one thirty he left. > At 1:30 he left.
We are open nine to five PM. > We are open 9 to 5 PM.
Eight thirty to five PM. > 8:30 to 5 PM.
Ten fifteen in the morning, or three o'clock. > 10:15 in the morning, or 3 o'clock.
What time? Four forty five. > What time? 4:45.
Ten. Forty five, AM. > 10:45 AM.
Nine, ten PM or five o'clock PM. > Nine, 10 PM or 5 PM.
Twelve PM. > 12 PM.
I bought it at seven eleven.
We went to the seven eleven this morning, and to a nine eleven memorial on Monday.
At seven eleven p m, or nine eleven sharp. > At 7:11 PM, or 9:11 sharp.
The time is seven eleven. > The time is 7:11.
""",
    "dates": """
Born on july twelfth nineteen seventy six. > Born on July 12, 1976.
It is due May first, or the third of June. > It is due May 1st, or the 3rd of June.
By March twenty first twenty twenty-four. > By March 21, 2024.
Since June twenty twenty. > Since June 2020.
On April 3rd two thousand and five. > On April 3, 2005.
In nineteen oh eight, and in two thousand. > In 1908, and in 2000.
In the nineteen eighties. > In the 1980s.
In ten sixty six they came. > In 1066 they came.
We had two thousand and five visitors. > We had 2,005 visitors.
""",
    "codes": """
Nine four oh two five. > 94025.
One, five, two, three, six. > 15236.
Six. Zero. Six. One. Four. > 60614.
It's 7, 0, 0, 2, 3. > It's 70023.
Zero two one three nine, thanks. > 02139, thanks.
Three one two. Five five five. Oh one double nine. > 312-555-0199.
Three one two um five five five, twelve thirty four. > 312-555-1234.
312 555 0199. > 312-555-0199.
312, five five five, 0199. > 312-555-0199.
My phone number is 3125550199. > My phone number is 312-555-0199.
One eight hundred five five five triple two one. > 1-800-555-2221.
Call me on five five five one two one two. > Call me on 555-1212.
Plus four four two zero seven nine four six oh nine five eight. > +442079460958.
My account is three one two five five five oh one nine nine. > My account is 3125550199.
My social is one two three, four five, six seven eight nine. > My social is 123-45-6789.
4111, one one one one, 1111, one one one one. > 4111 1111 1111 1111.
It ends in oh seven. > It ends in 07.
The code is forty two seventeen. > The code is 4217.
Ticket one two dash nine nine eight. > Ticket 12-998.
It is six forty Oak Avenue. > It is 640 Oak Avenue.
It is eight one oh First Street. > It is 810 First Street.
Nine four one one two, one moment. > 94112, one moment.
Nine four one one two one moment. > 94112 one moment.
Nine four one one two. Nine four one one two. > 94112. 94112.
Nine four one. Nine four one. > 941. 941.
It is nine four one one two, oh, I'm sorry. > It is 94112, oh, I'm sorry.
Oh, nine four one one two. > Oh, 94112.
Oh one two, three four five, six seven eight nine. > 012-345-6789.
312-555. 0199. > 312-555-0199.
It is 419, one two. > It is 41912.
Seven, eight, nine, Oak Street. > 789, Oak Street.
Call nine one one. > Call 911.
""",
    "letters": """
That's S M I T H. > That's SMITH.
That's K-O-W-A-L-S-K-I, yes. > That's KOWALSKI, yes.
It is H, A, double L. > It is HALL.
that's m a i n street > that's MAIN street
It is B O B I think. > It is BOB I think.
The code is X K nine two Q. > The code is XK92Q.
Gate B twelve, seat fourteen C. > Gate B12, seat 14C.
Erase T. R. W. fifty six. > Erase TRW56.
My PIN four four two one. > My PIN 4421.
Enter BAOZ five three. > Enter BAOZ 53.
""",
    "addresses": """
It is ann dot lee at example dot com. > It is ann.lee@example.com.
My email is ann lee ninety at blue sky dot co dot uk. > My email is annlee90@bluesky.co.uk.
Use j underscore k at mail.example.org today. > Use j_k@mail.example.org today.
It's Bob at gmail dot com and that's all. > It's bob@gmail.com and that's all.
Go to example dot com slash help. > Go to example.com/help.
See w w w dot blue sky dot org. > See www.bluesky.org.
Use a dot b at g mail dot com. > Use a.b@gmail.com.
I work at example dot com. > I work at example.com.
""",
    "what stays": """
No one saw one of them, or the other one.
Two or three people came, one by one, for four days.
Wait a second. The first one is the third best.
It takes two three days, or maybe four five.
One, two, three, go!
Three, two, one.
one two three four five six seven eight nine ten eleven twelve
Read chapters three, five, seven and nine.
He was five and fifty.
It costs nineteen ninety nine a month.
It was priced at four fifty.
That's four fifty.
How can I help on Monday? The amount is one thirty five.
Oh oh oh, a polka dot in red.
But I w I haven't, in a 4-4-2.
We are open twenty four seven, and it's fifty fifty.
I have two twenty dollar bills.
Twenty to thirty thousand came, or two or three hundred.
It cost half a million dollars, or a few hundred dollars.
A hundred cowards and a thousand thanks.
It takes fifteen twenty minutes.
Back in fifteen twenty minutes.
Take a thirty second break, for one tenth of the time.
At half past three o'clock, or ten past five, or ten to five.
At one point two people left.
It fell point five percent.
You may first march twenty. > You may first march 20.
Which one am I?
Oh, two of them. Oh one more thing.
We saw Twelfth Night and the Ten Commandments.
J. K. Rowling chose A, B, or C.
I I I took plan B two days ago.
Am I a fool?
The dot com bubble burst, so look at me.
It is 100 and thirty dollars.
Scores were 100, 200, 3000, and it ended 3-2.
In 1984, 15 of 2,000 had 3.5 each.
He left the room one by one.
""",
    "what has another reading": """
Twenty, thirty thousand dollars, or two, three hundred dollars.
It is 5 hundred dollars.
I need two hundred dollar bills, and a hundred dollar bill.
The limit is five hundred, twenty percent more. > The limit is 500, 20% more.
It has five hundred. And twenty dollars is due. > It has 500. And twenty dollars is due.
It was ten dollars, five cents more than before. > It was $10, 5 cents more than before.
The balance on my account is four fifty.
I spent four fifty yesterday.
The stock closed at twelve fifty.
Lunch was eighteen fifty.
It went from twelve fifty to thirteen twenty.
42. 41, 42, 43, 44, 45. 46 47 48, 49.
We leave at nineteen thirty, or at fourteen hundred hours.
They lost twenty seventeen.
He won six four, six three, seven five.
They are aged three, five, eight, nine.
Ready one two three go.
Oh two or three.
On June third, ten fifteen AM. > On June 3rd, 10:15 AM.
On June third, twelve thirty. > On June 3rd, twelve thirty.
On June third two thousand people came. > On June 3rd 2,000 people came.
May twenty two thousand five.
Last March two of us left.
We have thirty first class seats for twenty third graders.
In this section one can see it, as you enter one of the rooms.
I told the FBI one or two things.
Three Supreme Court justices read One Hundred Years of Solitude.
In the eighteen hundreds, or forty four B C. > In the 1800s, or 44 BC.
In Q three twenty twenty, choose X Y or Z.
It is one twenty over eighty. > It is 120 over 80.
It costs twenty at example dot com. > It costs 20 at example.com.
Many dot com firms failed. Draw a red dot in.
""",
}


@pytest.mark.parametrize("kind", ENGLISH)
def test_english_is_written_as_an_editor_would(kind):
    assert mistakes(ENGLISH[kind]) == []


@pytest.mark.parametrize(
    ("language", "table"),
    [
        ("de", "Ein Hund kostet zweihundertfünfzig Euro. > Ein Hund kostet 250 €."),
        ("de", "Drei Komma fünf Prozent, fünf Euro zwanzig. > 3,5 %, 5,20 €."),
        ("de", "Tausend Dank, gib acht auf eine Million."),
        ("de", "Zwei Millionen und, fünfzehntausend. > 2 Millionen und, 15.000."),
        ("de", "Zwei bis dreihundert Euro, oder ein paar hundert Euro."),
        ("fr", "Deux ou trois cents euros au vingt et unième siècle."),
        ("es", "Veinte o treinta mil, o doce punto cinco por ciento."),
        ("de", "Um acht Uhr dreißig."),
        ("de", "Null eins sieben eins vier. > 01714."),
        ("fr", "Vingt et un euros, quatre-vingt-dix pour cent. > 21 €, 90 %."),
        ("fr", "Un chien tout neuf, mille mercis."),
        ("fr", "Zéro six douze trente-quatre cinquante-six onze. > 06 12 34 56 11."),
        ("es", "Una casa de ciento treinta y dos euros. > Una casa de 132 €."),
        ("es", "El diez por ciento de veinte y treinta. > El 10 % de 20 y 30."),
        ("it", "Sei bello, dieci per cento di trentadue. > Sei bello, 10% di 32."),
        ("nl", "Een hond van honderd tweeëndertig euro. > Een hond van € 132."),
        ("pt", "Cento e trinta e dois alunos. > 132 alunos."),
        ("da", "En hund og ti procent. > En hund og 10 %."),
        ("fi", "twenty five dollars"),
    ],
)
def test_other_languages_get_numbers_and_money(language, table):
    assert mistakes(table, language) == []


@given(
    st.sampled_from(["en", "en", "en", "de", "es", "fr", "it", "nl", "pt", "da"]),
    st.lists(st.sampled_from("0000123456789"), min_size=1, max_size=10).map("".join).map(int),
)
def test_a_number_keeps_its_value_or_its_words(language, value):
    said = RbnfEngine.for_language(language).format_number(value).text.replace("\xad", "")
    written = formatted(said, language)
    count, _, scale = written.partition(" ")
    digits = "".join(filter(str.isdigit, count))
    is_round = scale and scale == said.split()[-1] and digits and str(value).startswith(digits)
    assert written == said or (digits == str(value) and not scale) or is_round
    assert language != "en" or value < 10 or digits


def test_a_figure_has_the_times_the_speaker_and_the_tokens_of_its_words():
    words = format_words(timed("B: pay twenty five dollars at two p m"), SpeechOptions())
    assert [(w.text, w.start, w.end, w.speaker, len(w.pieces)) for w in words] == [
        (" pay", 0, 1, "B", 1),
        (" $25", 1, 4, "B", 3),
        (" at", 4, 5, "B", 1),
        (" 2", 5, 6, "B", 1),
        (" PM", 6, 8, "B", 2),
    ]


def test_no_number_spans_a_long_silence_or_two_speakers():
    assert formatted("four one nine | two six one") == "419 261"
    assert formatted("A: twenty B: five dollars") == "20 $5"


def test_numbers_can_be_spoken_unchanged_or_all_in_digits():
    said = "On March 3, I paid $132 and twenty dollars for two at 8:15."
    assert formatted(said, numbers="unchanged") == said
    assert formatted(said, numbers="spoken") == (
        "On March third, I paid one hundred thirty two dollars and twenty dollars for two at eight"
        " fifteen."
    )
    assert formatted(said, numerals=True) == "On March 3, I paid $132 and $20 for 2 at 8:15."
    assert formatted("four one oh well", numerals=True) == "4 1 oh well"
    said = "No one paid nine hundred dollars, or 999,999, on the nine hundredth or third day."
    assert formatted(said, numbers="unchanged", numerals=True) == (
        "No one paid 900 dollars, or 999999, on the 900th or 3rd day."
    )
