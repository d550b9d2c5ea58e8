from tests.recorder import FLUID, PADDLE_2, Op, Steps, case


@case
def accuracies(draw):
    for paddle in (FLUID, PADDLE_2):
        guesses, label = draw.ints(6, 2, high=3), draw.ints(6, 1, high=3)
        yield Op("accuracy", Out=draw.floats(6, 2), Indices=guesses, Label=label, paddle=paddle)


@case
def areas(draw):
    def build(fluid):
        predict = fluid.data("predict", [None, 2], lod_level=1)
        label = fluid.data("label", [None, 1], "int64", lod_level=1)
        return fluid.layers.auc(predict, label, num_thresholds=7, slide_steps=2)[:2]

    feeds = [
        {
            "predict": draw.sequences(lengths, 2, low=0),
            "label": draw.ragged(draw.ints(sum(lengths), 1, high=2), lengths),
        }
        for lengths in (draw.lengths(3) for _ in range(4))
    ]
    yield Steps(build, feeds)
    for weight in (0.0, 1.0):
        yield Op(
            "auc",
            Predict=draw.floats(6, 1, low=0),
            Label=draw.ints(6, 1, high=2),
            StatPos=draw.ints(1, 5),
            StatNeg=draw.ints(1, 5),
            InsTagWeight=draw.floats(1, 1, low=weight, high=weight),
            num_thresholds=4,
            slide_steps=0,
            state="StatPos StatNeg",
            outputs="AUC" if weight else "AUC?",  # Paddle does not set it for a batch it skips.
            paddle=PADDLE_2,
        )


@case
def classes(draw):
    guess, label = (draw.ints(8, 1, high=3, dtype="int32") for _ in range(2))
    yield Op(
        "precision_recall",
        MaxProbs=draw.floats(8, 1),
        Indices=guess,
        Labels=label,
        Weights=draw.floats(8, 1, low=0),
        StatesInfo=draw.floats(4, 4, low=0),
        class_number=4,
    )
    counts = {name: [draw.ints(4, dtype="int32")] for name in ("InWrongs", "InCorrects")}
    options = {"Predictions": guess, "Labels": label, "num_classes": 4}
    yield Op("mean_iou", InMeanIou=[draw.floats(1)], **counts, **options)
    yield Op("mean_iou", **options)


@case
def pairs(draw):
    kinds = ("Positive", "Negative", "Neutral")
    yield Op(
        "positive_negative_pair",
        Score=draw.ints(10, 2, high=4, dtype="float32"),
        Label=draw.ints(10, 1, high=3, dtype="float32"),
        QueryID=draw.ints(10, 1, high=2),
        Weight=draw.floats(10, 1, low=0),
        column=-1,
        outputs=" ".join(f"{kind}Pair" for kind in kinds),
        **{f"Accumulate{kind}Pair": draw.floats(1) for kind in kinds},
    )
