"""Small tasks for a model with tools. A third need no call, a third one, and a third a second call.

They are model-written. The tuning tasks choose the wording of the prompt. The held-out ones judge it, and have
functions of their own. Once they have helped to choose a wording, move them to the others and write new ones.
"""

from typing import Any, NamedTuple


class Function(NamedTuple):
    """It has one argument, a string, and looks it up in `table`."""

    name: str
    description: str
    argument: str
    table: dict[str, str]

    def tool(self) -> dict[str, Any]:
        parameters = {"type": "object", "properties": {self.argument: {"type": "string"}}, "required": [self.argument]}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def __call__(self, arguments: dict[str, Any]) -> str:
        asked = str(arguments.get(self.argument, ""))
        found = (result for key, result in self.table.items() if key.lower() in asked.lower())
        return next(found, f"error: unknown {self.argument} {asked!r}")


class Task(NamedTuple):
    """The answer must have every one of `facts`, which only `calls` calls can supply."""

    question: str
    functions: tuple[Function, ...]
    calls: int
    facts: tuple[str, ...]


WEATHER = Function(
    "get_weather",
    "Get the current weather in a city.",
    "city",
    {
        "Paris": '{"temperature_c": 17, "sky": "cloudy"}',
        "Oslo": '{"temperature_c": 4, "sky": "snow"}',
        "Cairo": '{"temperature_c": 36, "sky": "clear"}',
        "Lima": '{"temperature_c": 23, "sky": "fog"}',
    },
)
PRICE = Function(
    "get_price",
    "Get the price of a product in the shop.",
    "product",
    {"kettle": "34 euros", "lamp": "58 euros", "chair": "129 euros", "rug": "76 euros"},
)
ORDER = Function(
    "get_order",
    "Look up an order by its number.",
    "order_number",
    {
        "1041": '{"status": "shipped", "tracking_code": "TRK77"}',
        "2290": '{"status": "delayed", "tracking_code": "TRK52"}',
    },
)
PARCEL = Function(
    "locate_parcel",
    "Find where a parcel is now, by its tracking code.",
    "tracking_code",
    {"TRK77": "The parcel is in Rotterdam.", "TRK52": "The parcel is in Gdansk."},
)
FILE = Function(
    "read_file",
    "Read a text file.",
    "path",
    {
        "port.txt": "8431",
        "colour.txt": "turquoise",
        "readme.txt": "The port number is in port.txt.",
        "notes.txt": "The chosen colour is written in colour.txt.",
    },
)
OFFICE = Function(
    "get_office", "Get the city in which a team has its office.", "team", {"sales": "Lima", "design": "Cairo"}
)
STOCK = Function(
    "count_stock",
    "Get how many units of a product are in stock.",
    "product",
    {"kettle": "212 units", "lamp": "47 units", "chair": "93 units"},
)

TUNING = [
    Task("What is the capital of Italy?", (WEATHER,), 0, ("Rome",)),
    Task("What is the capital of Japan?", (PRICE,), 0, ("Tokyo",)),
    Task("What is 6 times 7?", (ORDER, PARCEL), 0, ("42",)),
    Task("What is 12 plus 9?", (WEATHER, OFFICE), 0, ("21",)),
    Task("Translate 'cat' into French.", (FILE,), 0, ("chat",)),
    Task("Translate 'dog' into German.", (ORDER,), 0, ("Hund",)),
    Task("Which planet is the largest?", (PRICE, STOCK), 0, ("Jupiter",)),
    Task("Which ocean is the largest?", (FILE,), 0, ("Pacific",)),
    Task("What is the opposite of 'early'?", (OFFICE,), 0, ("late",)),
    Task("What is the plural of 'mouse'?", (WEATHER,), 0, ("mice",)),
    Task("How warm is it in Paris?", (WEATHER,), 1, ("17",)),
    Task("What is the temperature in Cairo right now?", (WEATHER,), 1, ("36",)),
    Task("How much does the kettle cost?", (PRICE, STOCK), 1, ("34",)),
    Task("How many chairs are in stock?", (PRICE, STOCK), 1, ("93",)),
    Task("What is the status of order 1041?", (ORDER, PARCEL), 1, ("shipped",)),
    Task("What is the status of order 2290?", (ORDER, WEATHER), 1, ("delayed",)),
    Task("What number is written in port.txt?", (FILE,), 1, ("8431",)),
    Task("Tell me what colour.txt says.", (FILE,), 1, ("turquoise",)),
    Task("Where is the parcel with the tracking code TRK52?", (ORDER, PARCEL), 1, ("Gdansk",)),
    Task("In which city is the sales team's office?", (WEATHER, OFFICE), 1, ("Lima",)),
    Task("Tell me the temperatures in Paris and in Cairo.", (WEATHER,), 2, ("17", "36")),
    Task("Give me the prices of the lamp and of the rug.", (PRICE,), 2, ("58", "76")),
    Task("What does the lamp cost, and how many are in stock?", (PRICE, STOCK), 2, ("58", "47")),
    Task("How warm is it in Lima, and what does the chair cost?", (WEATHER, PRICE), 2, ("23", "129")),
    Task("In which city is the parcel of order 1041 now?", (ORDER, PARCEL), 2, ("Rotterdam",)),
    Task("Look up order 2290, and then find out where its parcel is.", (ORDER, PARCEL), 2, ("Gdansk",)),
    Task("Find the design team's office, and then tell me the temperature there.", (WEATHER, OFFICE), 2, ("36",)),
    Task("How warm is it in the city where the sales team has its office?", (WEATHER, OFFICE), 2, ("23",)),
    Task("Read readme.txt, and follow it to find the port number.", (FILE,), 2, ("8431",)),
    Task("Read notes.txt, and follow it to find the chosen colour.", (FILE,), 2, ("turquoise",)),
]

RATE = Function(
    "get_exchange_rate",
    "Get how many euros one unit of a currency buys today.",
    "currency",
    {"USD": "0.91", "dollar": "0.91", "GBP": "1.17", "pound": "1.17", "CHF": "1.06", "franc": "1.06"},
)
FLIGHT = Function(
    "get_flight",
    "Look up a flight by its number.",
    "flight_number",
    {"LH402": '{"gate": "B14", "delay_minutes": 25}', "AF118": '{"gate": "K37", "delay_minutes": 70}'},
)
TICKET = Function(
    "get_ticket",
    "Look up a support ticket by its number.",
    "ticket_number",
    {"515": '{"state": "open", "server": "web-3"}', "688": '{"state": "escalated", "server": "db-9"}'},
)
LOAD = Function(
    "get_server_load", "Get the CPU load of a server.", "server", {"web-3": "83 percent", "db-9": "41 percent"}
)
MEETING = Function(
    "find_meeting", "Get the room in which a meeting is held.", "meeting", {"budget": "Aspen", "launch": "Birch"}
)
SEATS = Function(
    "count_seats", "Get the number of seats in a room.", "room", {"Aspen": "14 seats", "Birch": "62 seats"}
)

HELD_OUT = [
    Task("What is the capital of Spain?", (RATE,), 0, ("Madrid",)),
    Task("What is 9 times 8?", (TICKET, LOAD), 0, ("72",)),
    Task("Translate 'water' into Spanish.", (FLIGHT,), 0, ("agua",)),
    Task("Which mountain is the highest?", (MEETING, SEATS), 0, ("Everest",)),
    Task("What is the past tense of 'bring'?", (LOAD,), 0, ("brought",)),
    Task("How many euros does one GBP buy today?", (RATE,), 1, ("1.17",)),
    Task("From which gate does flight LH402 leave?", (FLIGHT, RATE), 1, ("B14",)),
    Task("What is the state of ticket 688?", (TICKET, LOAD), 1, ("escalated",)),
    Task("How high is the CPU load of web-3?", (TICKET, LOAD), 1, ("83",)),
    Task("In which room is the launch meeting?", (MEETING, SEATS), 1, ("Birch",)),
    Task("Give me today's exchange rates of USD and of CHF.", (RATE,), 2, ("0.91", "1.06")),
    Task("How late is flight AF118, and how many seats has the room Aspen?", (FLIGHT, SEATS), 2, ("70", "14")),
    Task("Look up ticket 515, and then tell me the CPU load of its server.", (TICKET, LOAD), 2, ("83",)),
    Task("How many seats has the room in which the launch meeting is held?", (MEETING, SEATS), 2, ("62",)),
    Task("What is the CPU load of the server that ticket 688 is about?", (TICKET, LOAD), 2, ("41",)),
]
SETS = {"tuning": TUNING, "held-out": HELD_OUT}
