"""The public names. Type checkers and `lazy_loader` both read this file."""

from .analysis.accuracy import accuracy as accuracy
from .analysis.bootstrap import bootstrap as bootstrap
from .analysis.selection import select as select
from .core.errors import DataError as DataError
from .core.errors import FitWarning as FitWarning
from .engine.em import em as em
from .engine.model import Model as Model
from .engine.result import Interrupted as Interrupted
from .engine.result import Result as Result
from .families.binomial import Binomial as Binomial
from .families.categorical import Categorical as Categorical
from .families.factor_analyzer import FactorAnalyzer as FactorAnalyzer
from .families.gamma import Gamma as Gamma
from .families.gaussian import Gaussian as Gaussian
from .families.multinomial import Multinomial as Multinomial
from .families.negative_binomial import NegativeBinomial as NegativeBinomial
from .families.poisson import Poisson as Poisson
from .families.student_t import StudentT as StudentT
from .families.von_mises import VonMises as VonMises
from .families.words.family import Words as Words
from .families.zero_inflated import ZeroInflated as ZeroInflated
from .io.images import read_image as read_image
from .io.images import write_image as write_image
from .io.images import write_labels as write_labels
from .io.model_file import load as load
from .io.model_file import save as save
from .io.sequences.detection import sequence_format as sequence_format
from .io.sequences.read import read_sequences as read_sequences
from .io.sequences.segments import segments as segments
from .io.sequences.treebank import read_trees as read_trees
from .io.sequences.treebank import write_trees as write_trees
from .io.sequences.write import write_tagged as write_tagged
from .io.tables.read import read_table as read_table
from .io.tables.scan import scan_table as scan_table
from .io.tables.vcf import read_genotypes as read_genotypes
from .io.tables.write import write_table as write_table
from .io.tables.write_back import write_back as write_back
from .models.genetics.alleles import AlleleFrequencies as AlleleFrequencies
from .models.genetics.haplotypes import Haplotypes as Haplotypes
from .models.hmm.estimator import HMM as HMM
from .models.irt.estimator import ItemResponse as ItemResponse
from .models.mixture.estimator import Mixture as Mixture
from .models.pcfg.estimator import PCFG as PCFG
from .models.pcfg.trees import Tree as Tree
from .models.pcfg.trees import bracket_f1 as bracket_f1
from .models.segmentation.estimator import Segmenter as Segmenter
from .models.statespace.estimator import StateSpace as StateSpace
from .models.statespace.identification import identify_modes as identify_modes
from .models.tomography.estimator import Tomography as Tomography
from .models.tomography.projector import ParallelBeam as ParallelBeam
from .models.variance.estimator import VarianceComponents as VarianceComponents
from .report.page import write_report as write_report

__all__: list[str]
__version__: str
