"""One fit, as the options specify it. The final model and each validation fold are fitted alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from logitd.arrays import Floats
from logitd.optimizer.config import ObjectiveConfig
from logitd.optimizer.folds import Fold
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import FoldUnit, RowBlock
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.optimizer.solvers.options import ProgressCallback, SolverOptions
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.schema.imputation import Imputer
from logitd.terms.spec import ModelSpec
from logitd.training.imputation import learn_imputer, list_constant_fill_values
from logitd.training.row_blocks import TermEvaluator
from logitd.training.term_selection import configure_objective


@dataclass(frozen=True)
class TrainingData:
    blocks: Partitions[InputBlock]
    spec: ModelSpec  # its imputer is not learned yet
    row_count: int
    fold_unit: FoldUnit = FoldUnit.ROW

    def select_training_rows(self, fold: Fold) -> TrainingData:
        return replace(self, blocks=self.blocks.map(fold.select_training_rows))


@dataclass(frozen=True)
class TrainingProblem:
    """An objective, and what was learned from its rows to build it."""

    imputer: Imputer
    evaluator: TermEvaluator
    config: ObjectiveConfig
    objective: Objective

    def fix_columns(self, columns: Sequence[int]) -> TrainingProblem:
        """Return the problem with the coefficients of `columns` fixed at 0 too."""
        config = replace(self.config, fixed_columns=[*self.config.fixed_columns, *columns])
        parameter_map = config.build_parameter_map(self.objective.design.column_count)
        return replace(self, config=config, objective=replace(self.objective, parameter_map=parameter_map))


def is_l2_tuned(options: TrainOptions) -> bool:
    return options.l2 == "auto" and options.is_penalized and not options.l1


def build_objective_config(spec: ModelSpec, options: TrainOptions) -> ObjectiveConfig:
    initial_l2 = float(is_l2_tuned(options)) if options.l2 == "auto" else options.l2
    config = configure_objective(spec, l2=initial_l2, l1=options.l1, fit_intercept=options.fit_intercept)
    return replace(
        config,
        standardize=options.standardize,
        use_raw_coordinates=options.learning_rate is not None,
        is_l2_relative=is_l2_tuned(options),
    )


def build_problem(
    data: TrainingData,
    config: ObjectiveConfig,
    options: TrainOptions,
    evaluated_blocks: Partitions[RowBlock] | None = None,
) -> TrainingProblem:
    """Learn the imputer and the scaling from `data`. `evaluated_blocks` are its rows under any other imputer."""
    schema = data.spec.table_schema
    imputer = learn_imputer(data.blocks, schema, options, data.row_count)
    features_with_fills = zip(schema.numeric_features, list_constant_fill_values(schema, options), strict=True)
    has_missing_values = any(feature.missing_count and fill is None for feature, fill in features_with_fills)
    evaluator = TermEvaluator.from_spec(data.spec, imputer if has_missing_values else None)
    config = replace(config, fold_unit=data.fold_unit)
    if evaluated_blocks is None or has_missing_values:
        evaluated_blocks = data.blocks.map(evaluator.build_row_block)
    objective = config.build_objective(evaluated_blocks)
    return TrainingProblem(imputer, evaluator, config, objective)


def fit_objective(
    objective: Objective, options: TrainOptions, on_progress: ProgressCallback, warm_start: Floats | None = None
) -> FitResult:
    solver_options = SolverOptions(
        max_iter=options.max_iter,
        tolerance=options.tolerance,
        learning_rate=options.learning_rate,
        schedule=options.schedule,
        shuffle=options.shuffle,
        seed=options.seed,
        on_progress=on_progress,
    )
    solver_name = "firth" if options.firth else options.solver
    tune = is_l2_tuned(options)
    return solve_objective(objective, solver_name, solver_options, init=options.init, tune=tune, warm_start=warm_start)
