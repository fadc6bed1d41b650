import os
from decimal import Decimal

import pytest
from sqlalchemy import MetaData, create_engine, func, inspect, select
from sqlalchemy.exc import NoSuchTableError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer_ref: Mapped[str]
    body: Mapped[str]


def reflect(engine):
    inspector = inspect(engine)
    print(inspector.get_schema_names(), inspector.get_sequence_names(), inspector.get_enums("*"))
    assert {"customers", "events", "orders"} <= set(inspector.get_table_names())
    assert inspector.get_view_names() == ["paid_orders"]
    for listing in ("columns", "indexes", "foreign_keys", "check_constraints", "unique_constraints"):
        print(getattr(inspector, f"get_multi_{listing}")())
    assert inspector.get_table_comment("orders") == {"text": "One row for each order"}
    assert [index["name"] for index in inspector.get_indexes("orders")] == ["orders_by_customer"]
    with pytest.raises(NoSuchTableError):
        inspector.get_columns("secret_staff")

    metadata = MetaData()
    metadata.reflect(engine, views=True)
    orders, customers = metadata.tables["orders"], metadata.tables["customers"]
    assert orders.c.keys() == ["id", "customer_ref", "status", "total", "tags", "details", "placed"]
    assert orders.c.status.type.enums == ["new", "paid", "shipped"]
    assert orders.primary_key.columns.keys() == ["id"]

    # The join's condition comes from the reflected foreign key.
    spent = select(customers.c.name, func.sum(orders.c.total)).join(orders).group_by(customers.c.ref)
    connections = [engine.connect() for _ in range(5)]
    for connection in connections:
        assert connection.execute(spent).all() == [("Alice", Decimal("40.75"))]
    for connection in connections:
        connection.close()


def write(engine):
    with Session(engine) as session:
        notes = [Note(customer_ref="alice", body=body) for body in ("one", "two", "three")]
        session.add_all(notes)
        session.commit()
        notes[0].body = "first"
        session.delete(notes[1])
        session.commit()
        assert session.scalars(select(Note.body).order_by(Note.id)).all() == ["first", "three"]
        session.query(Note).delete()
        session.commit()


for driver in ("psycopg", "psycopg2"):
    url = os.environ["DSN"].replace("postgresql:", f"postgresql+{driver}:")
    reflect(create_engine(url))
    write(create_engine(url.replace("/shop?", "/shop.write?")))
