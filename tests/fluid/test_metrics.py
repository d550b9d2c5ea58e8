import numpy as np
import pytest

from fluidjax import FluidError, Ragged, fluid
from fluidjax.fluid import metrics


def test_precision_and_recall_add_up_over_batches_until_reset():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision())
    both.add_metric(metrics.Recall())
    both.update(np.array([[0.9], [0.6], [0.1]]), np.array([[1], [0], [1]]))
    both.update(np.array([0.2, 0.7]), np.array([1, 1]))
    assert both.eval() == [2 / 3, 2 / 4]
    both.reset()
    assert both.eval() == [0, 0]


def test_auc_is_the_share_of_pairs_in_the_right_order():
    random = np.random.default_rng(0)
    scores, labels = random.integers(0, 9, 50) / 8, random.integers(0, 2, 50)
    auc = metrics.Auc("auc")
    for batch in np.split(np.arange(50), 2):
        auc.update(np.stack([1 - scores, scores], 1)[batch], labels[batch, None])
    margins = scores[labels == 1, None] - scores[labels == 0]
    assert auc.eval() == pytest.approx((np.sign(margins).mean() + 1) / 2)


@pytest.mark.usefixtures("fresh")
def test_the_roc_curve_is_never_given_for_another():
    with pytest.raises(FluidError, match="ROC curve only, not 'PR'"):
        metrics.Auc("auc", curve="PR")
    with pytest.raises(FluidError, match="ROC curve only, not 'PR'"):
        fluid.layers.auc(fluid.data("p", [-1, 2]), fluid.data("y", [-1, 1], "int64"), "PR")


def test_weighted_means_and_counts():
    accuracy, mean = metrics.Accuracy(), fluid.average.WeightedAverage()
    with pytest.raises(ValueError, match="before the first"):
        accuracy.eval()
    for add in accuracy.update, mean.add:
        add(np.float32([1.0]), 1)
        add(0.5, 3)
    assert accuracy.eval() == mean.eval() == 0.625
    chunks, distance = metrics.ChunkEvaluator(), metrics.EditDistance("distance")
    chunks.update(np.array([4]), np.array([8]), np.array([2]))
    assert chunks.eval() == pytest.approx((1 / 2, 1 / 4, 1 / 3))
    assert all(isinstance(value, float) for value in chunks.eval())
    distance.update(np.array([[0.0], [3.0]]), 2)
    assert distance.eval() == (1.5, 0.5)


@pytest.mark.usefixtures("fresh")
def test_an_evaluator_keeps_its_totals_in_the_program():
    given, wanted = (fluid.data(name, [-1, 1], "int64", 1) for name in ("given", "wanted"))
    evaluator, executor = fluid.evaluator.EditDistance(given, wanted), fluid.Executor()
    evaluator.reset(executor)
    truth = Ragged.from_sequences([[[1], [2]], [[3], [4]]])
    for guess in truth, Ragged.from_sequences([[[1], [2]], [[3], [9]]]):
        executor.run(feed={"given": guess, "wanted": truth})
    np.testing.assert_array_equal(evaluator.eval(executor), [[0.5 / 4], [1 / 4]])
