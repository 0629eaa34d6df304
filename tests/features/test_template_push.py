"""Which of a notification's data reaches a device."""

import json

from tests.support.providers import FcmStandIn

DATA = '{"order": 1234.50, "cart": {"n": [1.10]}, "code": "secret", "from": "shop", "big": "%s"}' % (
    "x" * 5000
)


def test_a_push_carries_only_the_data_that_its_template_names(new_system):
    with FcmStandIn() as fcm:
        system = new_system(**fcm.settings).start()

        def send(data=DATA, **fields):
            start = json.dumps({"contacts": [fcm.contact], **fields})[:-1]
            return system.api.post("/notifications", content=f'{start}, "data": {data}}}')

        def pushed(reply):
            system.wait_for(reply.raise_for_status().json()["id"], "sent")
            message = fcm.accepted[-1].json["message"]
            return message["notification"]["body"], message.get("data")

        def save(keys):
            return system.api.put("/templates/paid", json={"text": "Paid {{ order }}", "pushData": keys})

        save(None).raise_for_status()
        assert pushed(send(template="paid")) == ("Paid 1234.50", None)
        save(["order", "cart", "absent"]).raise_for_status()
        assert pushed(send(template="paid"))[1] == {"order": "1234.50", "cart": '{"n":[1.10]}'}
        save("big").raise_for_status()
        assert "a push holds 4096" in send(template="paid").json()["detail"]
        assert "pushData: FCM reserves" in save(["from"]).json()["detail"]
        assert "pushData: must be an array" in save(True).json()["detail"]
        assert pushed(send('{"a": 0.10}', message="Plain")) == ("Plain", {"a": "0.10"})
