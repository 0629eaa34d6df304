"""Counts what was posted against what arrived. Each notification is known by its number."""


class Tally:
    def __init__(self):
        self.posted_at = {}
        self.received_at = {}
        self.last_receipt = 0.0
        self._doubled = set()

    def post(self, numbers, at):
        for number in numbers:
            self.posted_at[number] = at

    def receive(self, number, at):
        if number in self.received_at:
            self._doubled.add(number)
        elif number in self.posted_at:
            self.received_at[number] = self.last_receipt = at

    def pending(self, numbers):
        return [number for number in numbers if number in self.posted_at and number not in self.received_at]

    def forget(self, numbers):
        """Those that have not arrived are not waited for, so they are not lost."""
        for number in self.pending(numbers):
            del self.posted_at[number]

    @property
    def missing(self):
        """How many were posted and have not arrived. Once a run is over, they are lost."""
        return len(self.posted_at) - len(self.received_at)

    @property
    def doubled(self):
        return len(self._doubled)

    def rate(self, numbers):
        """Notifications a second, from the first POST to the last receipt."""
        arrivals = [self.received_at[number] for number in numbers if number in self.received_at]
        return len(arrivals) / (max(arrivals) - self.posted_at[numbers[0]]) if arrivals else 0.0

    def delays(self, numbers, not_before=0.0):
        """Seconds from each POST, or from `not_before` if that is later, to its receipt."""
        return [
            max(0.0, self.received_at[number] - max(self.posted_at[number], not_before))
            for number in numbers
            if number in self.received_at
        ]
