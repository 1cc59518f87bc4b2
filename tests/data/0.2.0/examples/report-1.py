import edgesim
from edgesim import report

study = {"duration": "1 h", "replications": 2, "workload": {"items": 1000, "rate": "1/s"}}
edgesim.run(study | {"policies": ["lru", "lfu"]}, out="results")

runs = edgesim.load("results", baseline="lfu")  # as edgesim.run returns them
figure = report.figures(runs)["trade-off"]  # a Matplotlib figure, to change as you like
figure.axes[0].set_title("Zipf demand")
figure.savefig("trade-off.pdf")
