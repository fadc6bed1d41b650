import os

import pandas
from sqlalchemy import create_engine

engine = create_engine(os.environ["DSN"])

orders = pandas.read_sql_table("orders", engine)
print(list(orders.columns))
assert orders["id"].tolist() == [1, 3]
assert orders["total"].sum() == 40.75

assert pandas.read_sql("paid_orders", engine)["id"].tolist() == [1]

readers = [pandas.read_sql("SELECT * FROM events", engine, chunksize=100) for _ in range(5)]
assert [[len(chunk) for chunk in reader] for reader in readers] == [[100, 100, 50]] * 5
