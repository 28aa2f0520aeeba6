// Prints what LLVM knows about AMDGPU opcodes and registers, as the tables in igl/_target/data.
// generate.sh builds and runs it. Usage: dump TABLE CPU...
//
// Some answers exist only for a MachineInstr, so a stand-in is built for each opcode and the
// target's own hooks are asked about it.

#include "llvm/ADT/StringExtras.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSchedule.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <map>

// The target's own headers are not installed, but its static libraries define these.
namespace llvm {
struct SIInstrInfo {
  int pseudoToMCOpcode(int Opcode) const;
};
namespace AMDGPU {
enum class OpName : uint8_t;
OpName getOperandIdxName(uint16_t Opcode, int16_t Index);
bool getMAIIsDGEMM(unsigned Opcode);
bool getMAIIsGFX940XDL(unsigned Opcode);
} // namespace AMDGPU
} // namespace llvm

using namespace llvm;

namespace {

// Bit positions in MCInstrDesc::TSFlags. LLVM does not install the header that names them
// (SIDefines.h); tests/test_parity.py holds the resulting classes against a live LLVM.
const std::pair<const char *, unsigned> TSFlags[] = {
    {"salu", 0},   {"valu", 1},    {"trans", 16},       {"mubuf", 17},        {"mtbuf", 18},
    {"smrd", 19},  {"image", 20},  {"image", 21},       {"image", 22},        {"flat", 24},
    {"ds", 25},    {"packed", 49}, {"flat_global", 51}, {"flat_scratch", 56}, {"mai", 54},
    {"dot", 55},   {"wmma", 59},   {"wmma", 63},
    {"sopk", 5},   {"sopp", 6},    {"vopc", 9},         {"vop3", 10},         {"vop3p", 12},
    {"sdwa", 14},  {"dpp", 15},    {"vm_cnt", 32},      {"lgkm_cnt", 34},     {"gws", 62},
    {"atomic", 57}, {"atomic", 58}, {"atomic_ret", 58}};

// Likewise for AMDGPU::OperandType, by how the assembler encodes a number. The types are those of
// igl/_formats/asm/constants.py, and tests/test_printer.py holds them against llvm-mc.
const std::pair<const char *, std::vector<unsigned>> NumberTypes[] = {
    {"b32", {13, 16, 23, 25, 26, 28, 32, 41, 42}},
    {"b64", {14, 29}},
    {"f64", {17, 33, 43}},
    {"i16", {15, 27}},
    {"f16", {19, 31}},
    {"bf16", {18}},
    {"v2f16", {21, 22}},
    {"v2bf16", {20}},
    {"k32", {38}},
    {"k16", {39}}};
const unsigned LastLiteralType = 26;

const char *numberType(unsigned OperandType, bool TakesRegister) {
  for (auto &[Name, Types] : NumberTypes)
    if (is_contained(Types, OperandType))
      return Name;
  if (TakesRegister)
    report_fatal_error("NumberTypes lacks " + Twine(OperandType));
  return "int";
}

// LLVM numbers the names of operands, and keeps no strings for them. These opcodes between them
// have every name that the GPUs use; syntax.py fails if one is missing.
const std::pair<const char *, const char *> OperandNames[] = {
    {"V_DOT2_F32_BF16", "vdst src0_modifiers src0 src1_modifiers src1 src2_modifiers src2 clamp "
                        "op_sel op_sel_hi neg_lo neg_hi"},
    {"V_ADD_F16_sdwa", "vdst src0_modifiers src0 src1_modifiers src1 clamp omod dst_sel "
                       "dst_unused src0_sel src1_sel"},
    {"V_ADDC_U32_dpp", "vdst old src0 src1 dpp_ctrl row_mask bank_mask bound_ctrl"},
    {"V_MFMA_SCALE_F32_16X16X128_F8F6F4_f4_f4_e64",
     "vdst src0 src1 src2 cbsz blgp scale_src0 scale_src1"},
    {"V_SMFMAC_F32_16X16X128_BF8_BF8_e64", "vdst src0 src1 idx cbsz abid"},
    {"V_PERMLANE16_SWAP_B32_e64", "vdst src0_out vdst_in src0 fi"},
    {"V_SWAP_B32", "vdst vdst1"},
    {"V_BITOP3_B16_e64",
     "vdst src0_modifiers src0 src1_modifiers src1 src2_modifiers src2 bitop3"},
    {"BUFFER_LOAD_SBYTE_D16_BOTHEN", "vdata vaddr srsrc soffset offset cpol swz vdata_in"},
    {"TBUFFER_LOAD_FORMAT_X_BOTHEN", "vdata vaddr srsrc soffset offset format"},
    {"GLOBAL_ATOMIC_ADD_F32_SADDR", "vaddr vdata saddr"},
    {"DS_WRITE2ST64_B32", "addr data0 data1 offset0 offset1 gds"},
    {"S_ATOMIC_ADD_IMM_RTN", "sdst sdata sbase"},
    {"S_BITSET0_B32", "sdst src0 sdst_in"},
    {"S_SETREG_IMM32_B32", "imm simm16"}};

// An empty function for one CPU, in which to build stand-ins.
struct Bench {
  LLVMContext Context;
  Module M{"bench", Context};
  std::unique_ptr<TargetMachine> TM;
  std::unique_ptr<MachineModuleInfo> MMI;
  MachineFunction *MF;
  MachineBasicBlock *MBB;
  const TargetInstrInfo *TII;
  const TargetRegisterInfo *TRI;
  TargetSchedModel Model;
  std::map<AMDGPU::OpName, StringRef> Names;

  explicit Bench(StringRef CPU) {
    Triple TT("amdgcn-amd-amdhsa");
    std::string Error;
    TM.reset(TargetRegistry::lookupTarget(TT, Error)->createTargetMachine(TT, CPU, "", {}, {}));
    M.setDataLayout(TM->createDataLayout());
    auto *Type = FunctionType::get(Type::getVoidTy(Context), false);
    MMI = std::make_unique<MachineModuleInfo>(TM.get());
    MF = &MMI->getOrCreateMachineFunction(
        *Function::Create(Type, Function::ExternalLinkage, "f", M));
    MBB = MF->CreateMachineBasicBlock();
    MF->push_back(MBB);
    TII = MF->getSubtarget().getInstrInfo();
    TRI = MF->getSubtarget().getRegisterInfo();
    Model.init(&MF->getSubtarget());
    for (auto [Opcode, List] : OperandNames) {
      int Number = opcodeNamed(Opcode);
      unsigned Index = 0;
      for (StringRef Name : split(List, ' '))
        if (Names.emplace(AMDGPU::getOperandIdxName(Number, Index++), Name).first->second != Name)
          report_fatal_error("the operands of " + Twine(Opcode) + " have changed");
    }
  }

  int opcodeNamed(StringRef Name) const {
    for (unsigned Opcode : seq(TII->getNumOpcodes()))
      if (TII->getName(Opcode) == Name)
        return Opcode;
    return -1;
  }

  // The pseudo opcodes, which MIR uses until emission. Encoded ones carry a generation suffix.
  std::vector<unsigned> opcodes() const {
    std::vector<unsigned> Found;
    copy_if(seq(TII->getNumOpcodes()), std::back_inserter(Found), [&](unsigned Opcode) {
      return TII->get(Opcode).isPseudo() && !TII->get(Opcode).isPreISelOpcode();
    });
    return Found;
  }

  MachineInstr &build(unsigned Opcode) {
    const MCInstrDesc &Desc = TII->get(Opcode);
    MachineInstrBuilder MI = BuildMI(*MBB, MBB->end(), DebugLoc(), Desc);
    for (unsigned I = 0; I < Desc.getNumOperands(); ++I) {
      const TargetRegisterClass *RC = TRI->getAllocatableClass(TII->getRegClass(Desc, I));
      if (!RC && (I < Desc.getNumDefs() || Opcode == TargetOpcode::COPY))
        RC = classNamed("VGPR_32");
      if (RC)
        MI.addReg(MF->getRegInfo().createVirtualRegister(RC),
                  getDefRegState(I < Desc.getNumDefs()));
      else
        MI.addImm(0);
    }
    return *MI.getInstr();
  }

  const TargetRegisterClass *classNamed(StringRef Name) const {
    return *find_if(TRI->regclasses(), [&](auto *RC) { return TRI->getRegClassName(RC) == Name; });
  }
};

std::string flags(Bench &B, MachineInstr &MI) {
  const MCInstrDesc &Desc = MI.getDesc();
  SmallVector<std::string> Names;
  auto Add = [&](const char *Name, bool Holds) {
    if (Holds && !is_contained(Names, Name))
      Names.push_back(Name);
  };
  for (auto [Name, Bit] : TSFlags)
    Add(Name, Desc.TSFlags >> Bit & 1);
  Add("dgemm", AMDGPU::getMAIIsDGEMM(MI.getOpcode()));
  Add("gfx940_xdl", AMDGPU::getMAIIsGFX940XDL(MI.getOpcode()));
  Add("load", Desc.mayLoad());
  Add("store", Desc.mayStore());
  Add("side_effects", Desc.hasUnmodeledSideEffects());
  Add("fp_exception", Desc.mayRaiseFPException());
  Add("terminator", Desc.isTerminator());
  Add("no_fallthrough", Desc.isBarrier());
  Add("call", Desc.isCall());
  Add("branch", Desc.isBranch() && Desc.TSFlags >> 6 & 1); // SOPP: it names its target.
  Add("return", Desc.isReturn());
  Add("meta", Desc.isMetaInstruction());
  Add("transient", MI.isTransient());
  Add("debug", MI.isDebugOrPseudoInstr());
  Add("high_latency", B.TII->isHighLatencyDef(MI.getOpcode()));
  // Two boundaries depend on operands, and are left to igl: SCHED_BARRIER 0, and a write of EXEC.
  bool ByOperand = B.TII->getName(MI.getOpcode()) == "SCHED_BARRIER";
  Add("boundary", !ByOperand && (Desc.isCall() || MI.isFakeUse() ||
                                 B.TII->isSchedulingBoundary(MI, B.MBB, *B.MF)));
  return join(Names, ",");
}

// "base operands;operand*weight+...;bytes": the offset is a weighted sum of immediates. A pair of
// element offsets, as in DS_READ2, is "operand*stride&operand", and counts only when adjacent.
std::string address(Bench &B, MachineInstr &MI) {
  SmallVector<const MachineOperand *> Base;
  int64_t Offset = 0;
  LocationSize Width = LocationSize::precise(0);
  auto Ask = [&] {
    bool Scalable;
    Base.clear();
    return B.TII->getMemOperandsWithOffsetWidth(MI, Base, Offset, Scalable, Width, B.TRI);
  };
  auto Describe = [&](const std::string &Terms) {
    SmallVector<std::string> Numbers;
    for (const MachineOperand *MO : Base)
      Numbers.push_back(utostr(MO->getOperandNo()));
    return join(Numbers, ",") + ";" + Terms + ";" + utostr(Width.getValue());
  };
  uint64_t Kinds = 1 << 17 | 1 << 18 | 1 << 19 | 1 << 24 | 1 << 25;
  if (!MI.mayLoadOrStore() || !(MI.getDesc().TSFlags & Kinds))
    return "";
  // The hook takes every access to have a data operand, and a few have at most an address.
  if (!MI.getDesc().getNumDefs() && !B.TII->getName(MI.getOpcode()).starts_with("SCRATCH_STORE") &&
      count_if(MI.explicit_operands(), [](auto &MO) { return MO.isReg(); }) < 2)
    return "";
  unsigned Count = MI.getDesc().getNumOperands();
  if (Ask()) {
    SmallVector<std::string> Terms;
    for (unsigned I = 0; I < Count; ++I) {
      if (!MI.getOperand(I).isImm())
        continue;
      MI.getOperand(I).setImm(1);
      if (Ask() && Offset)
        Terms.push_back(utostr(I) + "*" + itostr(Offset));
      MI.getOperand(I).setImm(0);
    }
    Ask();
    return Describe(join(Terms, "+"));
  }
  for (unsigned I = 0; I + 1 < Count; ++I) {
    if (!MI.getOperand(I).isImm() || !MI.getOperand(I + 1).isImm())
      continue;
    MI.getOperand(I).setImm(1);
    MI.getOperand(I + 1).setImm(2);
    if (Ask())
      return Describe(utostr(I) + "*" + itostr(Offset) + "&" + utostr(I + 1));
    break;
  }
  return "";
}

// "latency of each def;read advance of the first use;cycles in the matrix unit".
std::string timing(Bench &B, MachineInstr &MI) {
  const MCSchedClassDesc *Class = B.Model.resolveSchedClass(&MI);
  if (!Class->isValid())
    return "";
  const MCSubtargetInfo &STI = B.MF->getSubtarget();
  SmallVector<std::string> Writes;
  for (unsigned I = 0; I < Class->NumWriteLatencyEntries; ++I)
    Writes.push_back(itostr(STI.getWriteLatencyEntry(Class, I)->Cycles));
  unsigned Passes = 0;
  for (auto &Use : make_range(STI.getWriteProcResBegin(Class), STI.getWriteProcResEnd(Class)))
    Passes = std::max<unsigned>(Passes, Use.ReleaseAtCycle > 1 ? Use.ReleaseAtCycle : 0);
  return join(Writes, ",") + ";" + itostr(STI.getReadAdvanceCycles(Class, 0, 0)) + ";" +
         utostr(Passes);
}

std::string registerList(Bench &B, ArrayRef<MCPhysReg> Registers) {
  SmallVector<std::string> Names;
  for (MCPhysReg Reg : Registers)
    Names.push_back(StringRef(B.TRI->getName(Reg)).lower());
  return join(Names, ",");
}

// Each operand's name, if it is known, and "=N" after one that is tied to operand N.
std::string operandNames(Bench &B, const MCInstrDesc &Desc) {
  SmallVector<std::string> Names;
  for (unsigned I = 0; I < Desc.getNumOperands(); ++I) {
    auto Name = B.Names.find(AMDGPU::getOperandIdxName(Desc.getOpcode(), I));
    int Tied = Desc.getOperandConstraint(I, MCOI::TIED_TO);
    Names.push_back((Name == B.Names.end() ? "" : Name->second.str()) +
                    (Tied < 0 ? "" : "=" + itostr(Tied)));
  }
  return join(Names, ",");
}

// An opcode's flags and operands are the same for all GPUs. They are asked of this one.
const char *const AnyCPU = "gfx942";

void dumpOpcodes(ArrayRef<char *> CPUs) {
  std::vector<std::unique_ptr<Bench>> Benches;
  outs() << "opcode\tflags\toperands\tdefs\tnames\timplicit_defs\timplicit_uses\taddress";
  for (const char *CPU : CPUs) {
    Benches.push_back(std::make_unique<Bench>(CPU));
    outs() << "\t" << CPU;
  }
  outs() << "\n";
  Bench B(AnyCPU);
  for (unsigned Opcode : B.opcodes()) {
    const MCInstrDesc &Desc = B.TII->get(Opcode);
    MachineInstr &MI = B.build(Opcode);
    if (MI.isInlineAsm())
      MI.addOperand(MachineOperand::CreateImm(0)), MI.addOperand(MachineOperand::CreateImm(0));
    outs() << B.TII->getName(Opcode) << "\t" << flags(B, MI) << "\t" << Desc.getNumOperands()
           << "\t" << Desc.getNumDefs() << "\t" << operandNames(B, Desc) << "\t"
           << registerList(B, Desc.implicit_defs()) << "\t"
           << registerList(B, Desc.implicit_uses()) << "\t" << address(B, MI);
    for (auto &ForCPU : Benches)
      outs() << "\t" << timing(*ForCPU, ForCPU->build(Opcode));
    outs() << "\n";
  }
}

// Every register but the tuples of numbered ones, whose names spell out their members.
void dumpRegisters() {
  Bench B(AnyCPU);
  Regex Tuple("^[A-Z]+[0-9]+(_[A-Z]+[0-9]+)+$"), Half("_(LO|HI)16$");
  outs() << "register\tfirst_unit\tunits\tconstant\n";
  for (unsigned Reg = 1; Reg < B.TRI->getNumRegs(); ++Reg) {
    StringRef Name = B.TRI->getName(Reg);
    if (Name != Name.upper()) // One generation's encoding of a register, never seen in MIR.
      continue;
    SmallVector<unsigned> Units;
    for (MCRegUnit Unit : B.TRI->regunits(Reg))
      Units.push_back(static_cast<unsigned>(Unit));
    auto [Low, High] = std::minmax_element(Units.begin(), Units.end());
    if (*High - *Low + 1 != Units.size())
      report_fatal_error("the units of " + Name + " are not one range, as igl assumes");
    if (Tuple.match(Name) && !Half.match(Name))
      continue;
    outs() << Name.lower() << "\t" << *Low << "\t" << Units.size() << "\t"
           << B.TRI->isConstantPhysReg(Reg) << "\n";
  }
}

std::string banks(const TargetRegisterClass *RC) {
  std::string Banks;
  for (auto [Letter, Bit] : {std::pair{'v', 2}, {'a', 3}, {'s', 4}})
    if (RC->TSFlags >> Bit & 1)
      Banks += Letter;
  return Banks;
}

void dumpClasses() {
  Bench B(AnyCPU);
  outs() << "class\tbits\tlanes\tbanks\n";
  for (const TargetRegisterClass *RC : B.TRI->regclasses())
    if (RC->isAllocatable())
      outs() << StringRef(B.TRI->getRegClassName(RC)).lower() << "\t"
             << B.TRI->getRegSizeInBits(*RC) << "\t"
             << utohexstr(RC->getLaneMask().getAsInteger()) << "\t" << banks(RC) << "\n";
}

void dumpSubregisters() {
  Bench B(AnyCPU);
  outs() << "index\tnumber\tlanes\n";
  for (unsigned I = 1; I < B.TRI->getNumSubRegIndices(); ++I)
    outs() << StringRef(B.TRI->getSubRegIndexName(I)).lower() << "\t" << I << "\t"
           << utohexstr(B.TRI->getSubRegIndexLaneMask(I).getAsInteger()) << "\n";
}

// For syntax.py: each opcode that has an encoding, printed with registers that all differ. Then,
// for each operand, "banks@dwords@takes a number@its register@the text with the number 1@the type
// of that number".
void dumpSamples(StringRef CPU) {
  Bench B(CPU);
  std::unique_ptr<MCInstPrinter> Printer(B.TM->getTarget().createMCInstPrinter(
      B.TM->getTargetTriple(), 0, *B.TM->getMCAsmInfo(), *B.TII, *B.TRI));
  auto Print = [&](const MCInst &Inst) {
    std::string Text;
    raw_string_ostream Stream(Text);
    Printer->printInst(&Inst, 0, "", B.MF->getSubtarget(), Stream);
    return StringRef(Text).trim().str();
  };
  for (unsigned Opcode : B.opcodes()) {
    int Encoded = reinterpret_cast<const SIInstrInfo *>(B.TII)->pseudoToMCOpcode(Opcode);
    // LLVM does not map the DPP forms of v_dot2c and its kin, although it assembles them.
    StringRef Name = B.TII->getName(Opcode);
    if (Name.starts_with("V_DOT") && Name.ends_with("_dpp"))
      Encoded = B.opcodeNamed(Name.str() + "_vi");
    // Interpolation and exports are for graphics.
    if (Encoded < 0 || Encoded == Opcode || Name.starts_with("V_INTERP") || Name.starts_with("EXP"))
      continue;
    const MCInstrDesc &Desc = B.TII->get(Encoded);
    MCInst Inst;
    Inst.setOpcode(Encoded);
    unsigned Next[2] = {0, 0};
    for (unsigned I = 0; I < Desc.getNumOperands(); ++I) {
      const TargetRegisterClass *RC = B.TII->getRegClass(Desc, I);
      int Tied = Desc.getOperandConstraint(I, MCOI::TIED_TO);
      if (Tied >= 0) {
        Inst.addOperand(MCOperand(Inst.getOperand(Tied)));
      } else if (RC) {
        char Bank = toUpper(banks(RC)[0]);
        unsigned &First = Next[Bank == 'S'];
        Regex Wanted(std::string("^") + Bank + "GPR" + utostr(First) + "(_|$)");
        Inst.addOperand(MCOperand::createReg(
            *find_if(*RC, [&](MCPhysReg Reg) { return Wanted.match(B.TRI->getName(Reg)); })));
        First += alignTo(B.TRI->getRegSizeInBits(*RC) / 32, 4);
      } else {
        // An atomic returns the old value only with the lowest bit of its cache policy set.
        bool Policy = B.Names[AMDGPU::getOperandIdxName(Opcode, I)] == "cpol";
        Inst.addOperand(MCOperand::createImm(Policy && Desc.TSFlags >> 58 & 1));
      }
    }
    outs() << B.TII->getName(Opcode) << "\t" << B.TII->getName(Encoded) << "\t" << Print(Inst);
    for (unsigned I = 0; I < Desc.getNumOperands(); ++I) {
      auto With = [&](int64_t Value) {
        MCInst Changed = Inst;
        Changed.getOperand(I) = MCOperand::createImm(Value);
        return Print(Changed);
      };
      const TargetRegisterClass *RC = B.TII->getRegClass(Desc, I);
      bool Number = !RC || (I >= Desc.getNumDefs() &&
                            Desc.operands()[I].OperandType >= MCOI::OPERAND_FIRST_TARGET);
      outs() << "\t" << (RC ? banks(RC) : "") << "@" << (RC ? B.TRI->getRegSizeInBits(*RC) / 32 : 0)
             << "@" << Number << "@";
      if (RC)
        outs() << B.TRI->getName(Inst.getOperand(I).getReg());
      outs() << "@" << (RC ? "" : With(1)) << "@";
      if (Number)
        outs() << numberType(Desc.operands()[I].OperandType, RC);
      // Only an encoding of one word has room for a literal after it.
      if (Number && RC && Desc.operands()[I].OperandType <= LastLiteralType &&
          (Desc.getSize() == 4 || Name.contains("AK_F") || Name.contains("MK_F")))
        outs() << ":literal";
    }
    outs() << "\n";
  }
}

} // namespace

int main(int Count, char **Arguments) {
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  StringRef Table = Count > 2 ? Arguments[1] : "";
  if (Table == "opcodes")
    dumpOpcodes(ArrayRef(Arguments + 2, Arguments + Count));
  else if (Table == "registers")
    dumpRegisters();
  else if (Table == "classes")
    dumpClasses();
  else if (Table == "subregisters")
    dumpSubregisters();
  else if (Table == "samples")
    dumpSamples(Arguments[2]);
  else {
    errs() << "usage: dump opcodes|registers|classes|subregisters|samples CPU...\n";
    return 2;
  }
}
