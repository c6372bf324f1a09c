"""Swear words and slurs by language. A model wrote the lists, and no native speaker has read them.

A `*` stands for any letters, and a `_` for the gap between two words. Words that are mostly
harmless are left out, because a wrong mask destroys what was said. The moderation lists of
published packages mask words such as "escort", and the Spanish for "black" and "hammer".
"""

# Speakers of every language borrow these.
BORROWED = "*fuck* *bullshit* shit shitty asshole* bitch bitches nigga niggas"

_BOSNIAN_CROATIAN_SERBIAN = """jeb* izjeb* najeb* odjeb* pojeb* sjeb* zajeb* kurac kurca kurcu
    kurcem kurč* kurva kurve kurvo kurvu kurvin* pičk* pizd* govno govna govnar* sranj* seronj*
    šupak šupčin* peder pederu pederi pederčin*"""

LISTS = {
    "ar": """كس كسك كسمك كسختك شرموط* الشرموط* قحبة القحبة قحاب منيوك* منيك متناك* المتناك* انيك*
        أنيك* طيز* زبي خرا خراء عرص معرص* ابن_الكلب""",
    "be": "бля бляд* хуй* хуя* хуё* пізд* ёб* ебац* заеб* сука сукі мудак* гаўн* курва підар*",
    "bg": """еба ебах* ебал* ебан* ебати еби ебеш ебем* прееб* шибан* кур кура курва* курви* путк*
        лайн[оа] лайн[оа]т[оа] лайнян* копеле* педерас* гъз гъза задник*""",
    "bn": """চোদা চুদি* মাদারচোদ* বোকাচোদা* বাইনচোদ* খানকি* মাগি মাগী মাগির হারামজাদ*
        শুয়োরের_বাচ্চা কুত্তার_বাচ্চা""",
    "bs": _BOSNIAN_CROATIAN_SERBIAN,
    "ca": """merda merdes merdós puta putes puto putada collons colló cony cabró cabrona cabrons
        gilipoll* malparit* malparida maricó maricon* follar""",
    "cs": """kurva kurvy kurvo kurvu zkurv* píč* pič[aeiou] kund[aoyu] čurák* čůrák* kokot* hovn*
        prdel* srát nasrat nasran* posran* zasran* sračk* zmrd* mrd* vyjeb* hajzl* buzerant*""",
    "da": """lort lortet lorte* fisse* kusse* pik pikken pikhoved* røvhul* luder* kælling* kneppe*
        fandens fandeme kraftedeme perker* neger negere""",
    "de": """scheiß* scheiss* scheiße beschissen* arsch ärsche arschloch* arschlöcher* arschgesicht*
        fick ficke ficken fickst fickt ficker gefickt verfickt* fotze* wichs* hure huren hurensohn*
        hurensöhne* schlampe schlampen nutte nutten kacke drecksau mistkerl* miststück* verdammt*
        gottverdammt* verpiss* titten schwanzlutscher* schwuchtel* neger* kanake*""",
    "el": """γαμώ* γαμημέν* γαμήσ* γαμιέ* γαμιόλ* μαλάκα* μαλάκες μαλακία μαλακίες πουτάν* πούστ*
        σκατά σκατό* μουνί* αρχίδι* καριόλ* κωλόπαιδ* πούτσ*""",
    "en": """shit shits shite shitt* shitbag* shitface* shithead* shithole* shitload* shitshow*
        shitstorm* apeshit batshit chickenshit dipshit* dogshit horseshit ass asses asshat* asswipe*
        badass dumbass* jackass* smartass* arse arses arsehole* bitch* sonofabitch bastard bastards
        cunt* cock cocks cocksuck* dick dicks dickhead* pussy pussies twat twats wank wanker*
        wanking tits titties piss pissed pisses pissing bollocks bugger damn damned dammit damnit
        goddam* crap crappy douchebag* slut sluts slutty whore whores blowjob* handjob* jizz nigger*
        fag fags faggot* kike kikes spics wetback* gook gooks raghead* towelhead*""",
    "es": """mierda* comemierda* puta putas puto putos putada* putita* hijoputa* hijueputa* joder
        jódete jodete jodan jodas jode jodid[oa] jodid[oa]s jodiendo coño coñazo cojones cabrón
        cabrona* cabrones gilipoll* carajo culo culos culer[oa]* pendej* ching[aoóu]* verga vergas
        polla pollas follar* follando cagar cago cagada* maricón maricones malparid* pelotud*""",
    "et": """vittu vitt vitu türa munn munni perse persse perses sitt sitta sitane sitapea* lits
        litsid nuss* pede peded""",
    "fa": """کیر کیرم کیری کسکش* کصکش* کسخل* کص جنده* مادرجنده* کونی گایید* گوه پدرسگ حرومزاده*
        جاکش*""",
    "fi": """vittu* vitun vitut* perkele* saatana saatanan paska* kyrp* kyrvä* mulkku* huora huoran*
        huorat kusipä* pillu* perse perseen perseestä jumalauta neekeri*""",
    "fr": """merde merdes merdeu* merdique* emmerd* putain* pute putes connard* connasse* conne
        connes connerie* salope salopes salaud* salopard* encul* enfoiré* couille couilles couillon*
        chier chiant* foutre nique_[ts]a niquer niqué* branleu* branler trou_du_cul [mt]on_cul pédé
        pédés nègre nègres bougnoul* tabarnak* câlisse""",
    "gu": "ભોસડ* ચોદ* માદરચોદ* બહેનચોદ* ચુતિય* ચૂતિય* ગાંડ લવડ* રાંડ હરામી",
    "he": "זונה זונות הזונה שרמוטה מזדיין מזדיינת תזדיין תזדייני לזיין כוסאמק כוסעמק חרא מניאק",
    "hi": """मादरचोद* बहनचोद* भेनचोद* चूतिय* चुतिय* चूत चोद* भोसड* गांड गाँड गांडू लंड लौड* रंडी*
        हरामी हरामज़ाद* हरामजाद*""",
    "hr": _BOSNIAN_CROATIAN_SERBIAN,
    "hu": """basz* bassz bassz[aáo]* bazd* kibasz* elbasz* megbasz* kurva* kurvá* fasz faszt faszom*
        faszfej* faszság* lófasz* picsa picsá* geci* szar szart szaros szarházi* seggfej* buzi buzik
        ribanc*""",
    "id": "bangsat kontol* memek* ngentot* entot* jancuk jancok bajingan keparat brengsek lonte",
    "it": """cazzo cazzi cazzat* incazz* merda merde merdos* stronz* vaffanculo fanculo culo puttan*
        coglion* minchia* fottut* fottiti fottere figa bastard[oaie] frocio froci""",
    "ja": """くそったれ クソったれ クソッタレ クソ野郎 くそ野郎 糞野郎 クソガキ クソババア
        クソジジイ くそくらえ ちくしょう ファックユー ちんぽ チンポ おまんこ ヤリマン キチガイ""",
    "kn": "ಸೂಳೆ* ಬೋಳಿಮಗ* ತುಣ್ಣೆ* ತುಲ್ಲು* ಬೋಸುಡಿ*",
    "ko": """*씨발* 씨팔* 시발 시발놈* 시발년* *개새끼* 개자식* 병신* 좆* 존나 지랄* 썅* 씹새*
        미친놈* 미친년*""",
    "lt": """byb* bybys bibis pyzd* pizd* blet bliat* nachui naxui kurva kurvos šūd* kekš* pisk*
        pisti užpis* pyder*""",
    "lv": "pimp* pizd* dirs* sūds sūdi sūda sūdu sūdīg* mauka maukas bļaģ bļe pist pisies pidar*",
    "mk": "еба ебам* ебан* ебат* еби заеб* кур курот курва* курви* пичк* гомн* срање копиле*",
    "mr": "मादरचोद* भेनचोद* झवाड* आईझव* भोसड* चुतिय* गांड गांडू लवड* रांड भडव* हरामखोर*",
    "ms": "pukimak* puki kimak pantat butoh lancau bangsat sundal keparat",
    "mt": "foxx żobb żobbi ħara qaħba qħab għoxx liba",
    "nl": """kut kutwijf kutzooi klootzak* klote godverdomme verdomme lul hoer hoeren hoerenzoon
        neuk* slet sletten stront kankerlijer* teringlijer* tyfuslijer* flikkers neger negers""",
    "no": """faen* jævl* jævel* fitte* kuk kuken pikk pikken dritt* rasshøl* ræv ræva hore horer
        horunge* knull* neger negere""",
    "pl": """*kurw* *pierdol* *pierdal* *pierdziel* chuj* huj* jeb* zajeb* wyjeb* pojeb* zjeb*
        przejeb* rozjeb* pizd* cip[aąeęy] gówn* dupa dupy dupę dupie dupek dupku kutas* dziwk*
        sukinsyn*""",
    "pt": """merda merdas porra caralh* puta putas puto putaria foda fodas fode foder fodeu fodid*
        fuder fudeu fudid* cu cuzão buceta* boceta* bosta cabrão cagar viado viados paneleir*""",
    "ro": """pula pulă pulii pizd* muie muist* fut fute futu futut* futui căcat* cacat curvă curva
        curve curvo poponar* bulangi*""",
    "ru": """бля бляд* блят* хуй* хуя* хуе* хуё* нахуй похуй нихуя охуе* охуи* *пизд* еба* ебу* еби*
        ебл* ебё* ебет ёб* заеб* заёб* наеб* уеб* уёб* выеб* проеб* долбоеб* долбоёб* сука суки суку
        сучка сучар* мудак* мудил* говн* дерьм* жоп* гандон* шлюх* пидор* пидар* залуп*""",
    "sk": """kurva kurvy kurvu skurv* pič[aeiou] pičovin* kokot* jeb* pojeb* vyjeb* zjeb* dojeb*
        hovn* srať nasra* posra* sračk* chuj* buzerant*""",
    "sl": """jeb* zajeb* odjeb* zjeb* kurac kurc* kurb* pizd* pičk* sranj* drek dreka fuk fukat*
        zafuk* peder pedri""",
    "sr": f"""{_BOSNIAN_CROATIAN_SERBIAN} јеб* зајеб* одјеб* сјеб* курац курца курва курве курво
        пичк* пизд* говно говна срањ* шупак педер педеру""",
    "sv": """jävl* jävel* djävl* fitta fittan fittor kuk kuken kukar knull* hora horan horor
        horunge* skit skiten skitstövel* rövhål* arsle* neger negrer blatte*""",
    "ta": "தேவடியா* தேவிடியா* புண்ட* ஓத்தா கூதி* தாயோளி*",
    "te": "లంజ* దెంగ* పూకు* మొడ్డ* గుద్ద",
    "th": "ไอ้เหี้ย อีเหี้ย ไอ้สัส เย็ดแม่ ควย ส้นตีน อีดอก ไอ้ห่า ชิบหาย ฉิบหาย",
    "tl": "putang* puta tangina* tang_ina gago tarantado* ulol kantot* punyeta pakyu kupal",
    "tr": """siktir* sikerim sikeyim sikik* sikiş* siktiğ* amk amına amcık* orospu* piç piçi piçler
        yarak yarrak* göt götü götünü götveren* bok boktan pezevenk* ibne* kahpe* yavşak*""",
    "uk": """бля бляд* блят* хуй* хуя* хує* нахуй похуй *пизд* *пізд* їба* йоб* заїб* довбойоб* сука
        суки курва мудак* гівн* лайно срак* підор* підар*""",
    "ur": "مادرچود* بہنچود* چوتیا چوتیے چود چودنا گانڈ گانڈو لوڑا رنڈی حرامی حرامزاد* بھوسڑ*",
    "vi": "địt đụ đéo lồn cặc buồi đĩ cứt",
    "zh": """他妈的 他媽的 操你妈 操你媽 草泥马 草泥馬 肏 傻逼 傻屄 煞笔 屄 王八蛋 混蛋 婊子 贱人
        賤人 狗屎 狗日的 鸡巴 雞巴 卧槽 臥槽 幹你娘 干你娘""",
}
