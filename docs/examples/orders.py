from decimal import Decimal

import workerd


def charge(order: int, total: Decimal) -> str:
    print(f"charging {total} for order {order}")
    return f"payment-{order}"


def refund(payment: str) -> None:
    print(f"refunding {payment}")


@workerd.task
def label(parcel: str) -> str:
    return f"label for {parcel}"


def ship(labels: list[str]) -> str:
    print(f"shipping {len(labels)} parcels")
    return "shipped"


@workerd.task(retries=3)
def fulfil(order: int, total: Decimal, parcels: list[str]) -> str:
    job = workerd.current_job()
    payment = job.step("charge", charge, order, total)
    try:
        approval = job.wait_for("approved", timeout="7d")
    except TimeoutError:
        job.step("refund", refund, payment)
        return "refunded"
    labels = job.gather("labels", [label.job(parcel) for parcel in parcels])
    outcome = job.step("ship", ship, labels)
    return f"{outcome}, approved by {approval['by']}"
