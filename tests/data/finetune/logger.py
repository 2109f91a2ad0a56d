"""The test commits this file under a .gitignore that matches its name."""


def describe(model):
    return f"{sum(one.numel() for one in model.parameters())} parameters"
