"""Models and data under a user's own Trainer."""

import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import tcnet_lightning as tc
from tcnet_lightning import catalogue
from tcnet_lightning.runtime.environment import one_thread
from tests.shopping import baskets, table
from tests.tables import TRIP_COLUMNS, trips

pytestmark = pytest.mark.filterwarnings(r"ignore:::lightning\..*")

FRAME = trips(150)
MODELS = [name for name in catalogue.CLASSES if issubclass(catalogue.find(name), tc.ChoiceModel)]
SETTINGS = {
    "NestedLogit": {"nests": {"transit": ["bus", "train"]}},
    "MixedLogit": {"random": {"time": "normal"}, "draws": 50},
}
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def make(name, **settings):
    return getattr(tc, name)(**SETTINGS.get(name, {}) | settings)


def own_trainer(*callbacks, max_epochs=3, logger=False):
    return Trainer(max_epochs=max_epochs, callbacks=list(callbacks), logger=logger, **QUIET)


def scores_of(trainer, model, data, **options):
    (logged,) = trainer.test(model, datamodule=data, verbose=False, **options)
    return {name.removeprefix("test_"): value for name, value in logged.items()}


def assert_works_as_fit_does(new_model, data, frame):
    model, best = new_model(), ModelCheckpoint(monitor="val_cross_entropy")
    trainer = own_trainer(EarlyStopping("val_cross_entropy"), best, logger=CSVLogger("logs"))
    trainer.fit(model, datamodule=data)
    run = tc.fit(data, new_model(), trainer={"max_epochs": 3, "precision": "32"})
    expected = {name: value for name, value in run.metrics["test"].items() if name != "situations"}
    assert scores_of(trainer, model, data) == pytest.approx(expected, abs=1e-6)
    assert {"train_loss", "val_cross_entropy", "test_cross_entropy"} <= {
        *pl.read_csv("logs/lightning_logs/version_0/metrics.csv").columns
    }

    predicted = tc.predict(run, frame)["probability"]
    np.testing.assert_allclose(tc.predict(best.best_model_path, frame)["probability"], predicted, atol=1e-6)
    loaded = type(model).load_from_checkpoint(best.best_model_path)
    np.testing.assert_allclose(tc.predict(loaded, frame)["probability"], predicted, atol=1e-6)
    from_file = scores_of(own_trainer(), new_model(), data, ckpt_path=best.best_model_path)
    assert from_file == pytest.approx(expected, abs=1e-6)
    return trainer.predict(model, datamodule=data), predicted


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_the_same_under_any_trainer(name):
    data = tc.LongTable(FRAME, **TRIP_COLUMNS)
    batches, predicted = assert_works_as_fit_does(lambda: make(name), data, FRAME)
    highest = FRAME.with_columns(predicted).group_by("trip").agg(pl.max("probability"))
    highest = dict(highest.cast({"trip": pl.String}).rows())
    ids = data.situation_ids().gather(torch.cat([batch["situation"] for batch in batches]).numpy())
    found = torch.cat([batch["probability"].amax(1) for batch in batches]).tolist()
    assert len(found) == 150 and dict(zip(ids, found, strict=True)) == pytest.approx(highest, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "settings"), [("sequential", {}), ("multi", {}), ("multi", {"head": "stop", "samples": 8})]
)
def test_every_task_gives_the_same_under_any_trainer(task, settings):
    frame = baskets(40)
    assert_works_as_fit_does(lambda: tc.TCNet(**settings), table(frame, task), frame)


def test_a_bare_trainer_trains_the_default_as_fit_does():
    data, model = tc.LongTable(FRAME, **TRIP_COLUMNS), tc.TCNet()
    Trainer(**QUIET).fit(model, datamodule=data)
    assert tc.predict(model, FRAME).equals(tc.predict(tc.fit(data, trainer={"precision": "32"}), FRAME))


def test_a_bare_trainer_stops_by_the_recipe_and_saves_the_finished_model():
    model, trainer = tc.DeepMNL().with_recipe(learning_rate=0.1, patience=2), Trainer(**QUIET)
    trainer.fit(model, datamodule=tc.LongTable(FRAME, **TRIP_COLUMNS))
    assert trainer.current_epoch == model.best.epoch + 3
    assert tc.predict(trainer.checkpoint_callback.best_model_path, FRAME).equals(tc.predict(model, FRAME))


class Marked(tc.DeepMNL):
    def after_training(self, data):
        self.net.utility[-1].bias.data += 100


def test_a_checkpoint_that_monitors_another_score_gets_its_own_epoch_finished():
    model, worst = Marked().with_recipe(patience=0), ModelCheckpoint(monitor="val_cross_entropy", mode="max")
    data = tc.LongTable(FRAME, **TRIP_COLUMNS)
    own_trainer(worst).fit(model, datamodule=data)
    saved = Marked.load_from_checkpoint(worst.best_model_path)
    assert 99 < saved.net.utility[-1].bias.item() < 101 and 99 < model.net.utility[-1].bias.item() < 101
    (found,) = own_trainer().validate(saved, datamodule=data, verbose=False)
    assert found["val_cross_entropy"] == pytest.approx(float(worst.best_model_score), abs=1e-4)
    assert found["val_cross_entropy"] > model.best.score + 1e-3


def test_a_trainer_resumes_from_a_finished_checkpoint_as_if_it_had_never_stopped():
    def train(epochs, ckpt_path=None):
        model, trainer = Marked(), own_trainer(max_epochs=epochs)
        trainer.fit(model, datamodule=tc.LongTable(FRAME, **TRIP_COLUMNS), ckpt_path=ckpt_path)
        return model.state_dict(), trainer.checkpoint_callback.best_model_path

    torch.testing.assert_close(train(4, train(2)[1])[0], train(4)[0], atol=0, rtol=0)


def test_a_solved_model_takes_one_step_whatever_the_trainer_says():
    model = tc.MNL()
    trainer = Trainer(max_epochs=5, min_epochs=3, accumulate_grad_batches=4, gradient_clip_val=1.0, **QUIET)
    trainer.check_val_every_n_epoch = 2
    trainer.fit(model, datamodule=tc.LongTable(trips(900), **TRIP_COLUMNS))
    assert trainer.global_step == 1 and trainer.callback_metrics["val_cross_entropy"] < 1
    assert (
        tc.MNL.load_from_checkpoint(trainer.checkpoint_callback.best_model_path).log_likelihood == model.log_likelihood
    )


def fitted(model, *callbacks, frame=FRAME, **options):
    trainer = own_trainer(*callbacks, **{"max_epochs": 1} | options)
    trainer.fit(model, datamodule=tc.LongTable(frame, **TRIP_COLUMNS))
    return model, trainer


def test_scoring_a_checkpoint_leaves_dropout_off():
    model, trainer = fitted(tc.TCNet())
    before = tc.predict(model, FRAME)
    scores_of(trainer, model, trainer.datamodule, ckpt_path="best")
    assert tc.predict(model, FRAME).equals(before)


def test_a_checkpoint_of_other_settings_is_refused_though_its_weights_would_fit():
    _, trainer = fitted(tc.PaperTCNet(num_heads=2))
    with pytest.raises(tc.ChoiceError, match="its num_heads is 2"):
        scores_of(trainer, tc.PaperTCNet(num_heads=4), trainer.datamodule, ckpt_path="best")


def test_a_spent_trainer_leaves_no_model_untrained():
    model, trainer = fitted(tc.MNL())
    before = tc.predict(model, FRAME)
    trainer.fit(model, datamodule=trainer.datamodule)
    assert tc.predict(model, FRAME).equals(before)
    with pytest.raises(tc.ChoiceError, match="Make a new one"):
        trainer.fit(tc.DeepMNL(), datamodule=trainer.datamodule)


def test_a_second_fit_leaves_the_first_ones_checkpoint_alone():
    best = ModelCheckpoint(monitor="val_cross_entropy")
    first, _ = fitted(tc.MNL(), best)
    fitted(tc.MNL(), best, frame=FRAME.with_columns(pl.col("chosen").shuffle(0).over("trip")))
    assert tc.predict(best.best_model_path, FRAME).equals(tc.predict(first, FRAME))


@pytest.mark.parametrize(("name", "settings"), [("MNL", {"task": "multi"}), ("DeepMNL", {"item_features": ["cost"]})])
def test_a_refused_fit_keeps_the_trained_model(name, settings):
    model, _ = fitted(make(name))
    before = tc.predict(model, FRAME)
    with pytest.raises(tc.ChoiceError):
        own_trainer().fit(model, datamodule=tc.LongTable(FRAME, **TRIP_COLUMNS | settings))
    assert tc.predict(model, FRAME).equals(before)


def test_one_trainers_epochs_do_not_bind_the_next():
    (model, trainer), bare = fitted(tc.DeepMNL().with_recipe(max_epochs=2)), Trainer(**QUIET)
    bare.fit(model, datamodule=trainer.datamodule)
    assert (trainer.current_epoch, bare.current_epoch) == (1, 2)


def test_a_fit_that_ran_out_of_time_can_be_resumed():
    data, trainer = tc.LongTable(FRAME, **TRIP_COLUMNS), own_trainer()
    first = Trainer(max_time={"microseconds": 1}, logger=False, **QUIET)
    first.fit(tc.DeepMNL(), datamodule=data)
    trainer.fit(tc.DeepMNL(), datamodule=data, ckpt_path=first.checkpoint_callback.best_model_path)
    assert first.global_step == 1 < trainer.global_step


def test_a_scheduler_of_the_users_sets_the_rate():
    class Scheduled(tc.DeepMNL):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    rates = []
    watch = LambdaCallback(on_before_optimizer_step=lambda *given: rates.append(given[-1].param_groups[0]["lr"]))
    fitted(Scheduled(), watch, max_epochs=3)
    assert rates == [0.1, 0.05, 0.025]
    with pytest.raises(tc.ChoiceError, match="define Scheduled at the top level"):
        tc.fit(tc.LongTable(FRAME, **TRIP_COLUMNS), Scheduled())


def test_the_tuner_finds_a_useful_rate_and_leaves_the_model_untrained():
    data, model, trainer = tc.LongTable(trips(600), **TRIP_COLUMNS), tc.TCNet(), own_trainer(max_epochs=None)
    rate = Tuner(trainer).lr_find(model, datamodule=data, min_lr=1e-6, num_training=80).suggestion()
    assert 1e-4 < rate < 0.3
    with pytest.raises(tc.ChoiceError, match="has not been trained"):
        tc.predict(model, FRAME)
    trainer.fit(model, datamodule=data)
    plain = tc.TCNet().with_recipe(learning_rate=rate)
    own_trainer(max_epochs=None).fit(plain, datamodule=data)
    assert tc.predict(model, FRAME).equals(tc.predict(plain, FRAME))


def test_lightnings_weight_averaging_gets_the_whole_net():
    class FromTheFirstStep(EMAWeightAveraging):
        def should_update(self, step_idx=None, epoch_idx=None):
            return step_idx is not None

    plain, frozen = (tc.DeepMNL().with_recipe(averaging=0) for _ in range(2))
    fitted(plain, max_epochs=1)
    fitted(frozen, FromTheFirstStep(decay=1.0), max_epochs=4)  # which keeps the weights of the first step
    assert tc.predict(frozen, FRAME).equals(tc.predict(plain, FRAME))


def test_the_training_loss_is_the_mean_of_each_epochs_steps():
    steps, epochs = [], []
    watch = LambdaCallback(
        on_train_batch_end=lambda trainer, model, outputs, *_: steps.append(float(outputs["loss"])),
        on_train_epoch_end=lambda trainer, _: epochs.append(float(trainer.callback_metrics["train_loss"])),
    )
    fitted(tc.DeepMNL().with_recipe(batch_size=16), watch, max_epochs=3)
    assert epochs == pytest.approx(np.reshape(steps, (3, -1)).mean(1))


def test_a_small_fit_takes_one_thread_and_gives_the_others_back():
    seen = []
    watch = LambdaCallback(on_train_start=lambda *_: seen.append(torch.get_num_threads()))
    with one_thread():  # which restores the count
        torch.set_num_threads(2)
        tc.fit(tc.LongTable(FRAME, **TRIP_COLUMNS), trainer={"max_epochs": 1, "callbacks": [watch]})
        assert (seen, torch.get_num_threads()) == ([1], 2)


def test_a_precision_that_changes_the_weights_is_refused():
    with pytest.raises(tc.ChoiceError, match="bf16-mixed"):
        Trainer(precision="64-true", **QUIET).fit(tc.TCNet(), datamodule=tc.LongTable(FRAME, **TRIP_COLUMNS))


def test_a_trained_model_reads_other_data_with_its_own_scaling():
    model = tc.load(tc.fit(tc.LongTable(FRAME, **TRIP_COLUMNS), "MNL")).model
    other = trips(100, seed=5).with_columns(
        pl.col("cost") * 3, split=pl.when(pl.col("trip") > 10).then(pl.lit("test")).otherwise(pl.lit("train"))
    )
    found = scores_of(own_trainer(), model, tc.LongTable(other, **TRIP_COLUMNS, split_column="split"))
    chosen = other.with_columns(tc.predict(model, other)["probability"]).filter(chosen=1, split="test")
    assert found["cross_entropy"] == pytest.approx(-chosen["probability"].log().mean(), abs=1e-5)


def test_seed_everything_seeds_the_model(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that it is removed again
    seed_everything(3, verbose=False)
    data, model = tc.LongTable(FRAME, **TRIP_COLUMNS), tc.DeepMNL()
    own_trainer().fit(model, datamodule=data)
    runs = [tc.fit(data, "DeepMNL", seed_everything=seed, trainer={"max_epochs": 3}) for seed in (3, 4)]
    assert [tc.predict(run, FRAME).equals(tc.predict(model, FRAME)) for run in runs] == [True, False]


@pytest.mark.parametrize("verb", ["validate", "test", "predict"])
def test_untrained_weights_are_never_scored(verb):
    with pytest.raises(tc.ChoiceError, match="has not been trained"):
        getattr(own_trainer(), verb)(tc.TCNet(), datamodule=tc.LongTable(FRAME, **TRIP_COLUMNS))


def test_fit_takes_callbacks_and_loggers_as_objects():
    class StopAtOnce(Callback):
        def on_validation_end(self, trainer, model):
            self.seen, trainer.should_stop = float(trainer.callback_metrics["val_cross_entropy"]), True

    callback, best = StopAtOnce(), ModelCheckpoint("mine", monitor="val_cross_entropy")
    trainer = {"callbacks": [callback, best], "logger": CSVLogger("logs")}
    run = tc.fit(tc.LongTable(FRAME, **TRIP_COLUMNS), "DeepMNL", trainer=trainer)
    assert callback.seen == pytest.approx(run.metrics["val"]["cross_entropy"], abs=1e-6)
    assert tc.predict(best.best_model_path, FRAME).equals(tc.predict(run, FRAME))
    assert Path("logs/lightning_logs/version_0/metrics.csv").exists()


def test_fit_and_predict_leave_nothing_behind(monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)]
        seeds = {name: value for name, value in os.environ.items() if name.startswith("PL_")}
        return handlers, seeds, random.getstate(), torch.get_rng_state().tolist(), {*threading.enumerate()}

    monkeypatch.setenv("SLURM_JOB_ID", "1")
    data = tc.LongTable(FRAME, **TRIP_COLUMNS)
    data.setup()
    before = state()
    tc.predict(tc.fit(data, "DeepMNL", trainer={"max_epochs": 1}), FRAME)
    assert state() == before


def test_the_page_on_lightning_runs():
    page = (Path(__file__).parents[1] / "docs/lightning.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0].replace("2_000", "100").replace("=20", "=2"), names)
    assert names["probabilities"].equals(tc.predict(names["loaded"], names["frame"]))
